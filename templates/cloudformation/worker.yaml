AWSTemplateFormatVersion: "2010-09-09"
Description: A Pollwright worker on Fargate, for a new SQS queue or an existing Kinesis stream

Parameters:
  Image:
    Type: String
    Description: An image in a private ECR repository
    AllowedPattern: '\d{12}\.dkr\.ecr(-fips)?\.[a-z0-9-]+\.amazonaws\.(com|com\.cn|eu)/.+'
  VpcId: {Type: "AWS::EC2::VPC::Id"}
  Subnets: {Type: "List<AWS::EC2::Subnet::Id>"}
  SecurityGroups: {Type: CommaDelimitedList, Default: "", Description: Empty makes one that admits nothing}
  PublicIp: {Type: String, Default: "false", AllowedValues: ["true", "false"]}
  ClusterName: {Type: String, Default: "", Description: An existing cluster. Empty makes one}
  StreamArn:
    Type: String
    Default: ""
    Description: An existing stream. Empty makes a queue
    AllowedPattern: "(arn:[^:]+:kinesis:[^:]+:[0-9]{12}:stream/[^/]+)?"
  Fifo: {Type: String, Default: "false", AllowedValues: ["true", "false"]}
  MaxReceiveCount:
    Type: Number
    Default: 100
    MinValue: 5
    MaxValue: 1000
    Description: A backstop. SQS counts every receive, so keep it well above the worker's max_attempts
  FeedTopicArn: {Type: String, Default: "", Description: An SNS topic to subscribe the queue to}
  FeedBucket: {Type: String, Default: "", Description: The name of a bucket that may notify the queue}
  CreateFeedBucket: {Type: String, Default: "false", AllowedValues: ["true", "false"]}
  Cpu: {Type: Number, Default: 256}
  Memory: {Type: Number, Default: 512}
  Architecture: {Type: String, Default: X86_64, AllowedValues: [X86_64, ARM64]}
  Spot: {Type: String, Default: "false", AllowedValues: ["true", "false"]}
  LongJobs: {Type: String, Default: "false", AllowedValues: ["true", "false"]}
  Concurrency: {Type: Number, Default: 10, MinValue: 1, MaxValue: 100000}
  HandlerTimeout: {Type: String, Default: "", Description: "Empty is 15m, or 8h for long jobs"}
  MinTasks: {Type: Number, Default: 0, MinValue: 0, Description: A stream keeps at least one}
  MaxTasks: {Type: Number, Default: 10, MinValue: 1}
  BacklogPerTask: {Type: Number, Default: 0, MinValue: 0, Description: "0 is 100, or Concurrency for long jobs"}
  MaxAgeSeconds: {Type: Number, Default: 0, MinValue: 0, Description: "0 is 30 minutes, or 9 hours for long jobs"}
  AlarmTopicArn: {Type: String, Default: "", Description: An SNS topic for the alarms}
  HandlerPolicyArn: {Type: String, Default: "", Description: A managed policy with what the handler itself needs}
  LogRetentionDays: {Type: Number, Default: 30}

Rules:
  QueueOptionsNeedAQueue:
    RuleCondition: !Not [!Equals [!Ref StreamArn, ""]]
    Assertions:
      - Assert: !And [!Equals [!Ref Fifo, "false"], !Equals [!Ref FeedTopicArn, ""], !Equals [!Ref FeedBucket, ""]]
        AssertDescription: Fifo, FeedTopicArn and FeedBucket are for queues; leave them out with StreamArn
  BucketsNeedAStandardQueue:
    RuleCondition: !Equals [!Ref Fifo, "true"]
    Assertions:
      - Assert: !Equals [!Ref FeedBucket, ""]
        AssertDescription: S3 cannot notify a FIFO queue
  ANewBucketNeedsAName:
    RuleCondition: !Equals [!Ref CreateFeedBucket, "true"]
    Assertions:
      - Assert: !Not [!Equals [!Ref FeedBucket, ""]]
        AssertDescription: CreateFeedBucket needs FeedBucket

Conditions:
  IsQueue: !Equals [!Ref StreamArn, ""]
  IsStream: !Not [!Condition IsQueue]
  IsFifo: !Equals [!Ref Fifo, "true"]
  IsSpot: !Equals [!Ref Spot, "true"]
  IsLong: !Equals [!Ref LongJobs, "true"]
  IsPublic: !Equals [!Ref PublicIp, "true"]
  StopsSlowly: !Or [!Condition IsSpot, !Condition IsLong]
  NeedsOneTask: !And [!Condition IsStream, !Equals [!Ref MinTasks, "0"]]
  MakesCluster: !Equals [!Ref ClusterName, ""]
  MakesSecurityGroup: !Equals [!Join ["", !Ref SecurityGroups], ""]
  MakesBucket: !And [!Condition HasBucket, !Equals [!Ref CreateFeedBucket, "true"]]
  HasTopic: !And [!Condition IsQueue, !Not [!Equals [!Ref FeedTopicArn, ""]]]
  HasBucket: !And [!Condition IsQueue, !Not [!Equals [!Ref FeedBucket, ""]]]
  HasFeed: !Or [!Condition HasTopic, !Condition HasBucket]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  HasHandlerPolicy: !Not [!Equals [!Ref HandlerPolicyArn, ""]]
  HasTimeout: !Not [!Equals [!Ref HandlerTimeout, ""]]
  HasBacklog: !Not [!Equals [!Ref BacklogPerTask, "0"]]
  HasMaxAge: !Not [!Equals [!Ref MaxAgeSeconds, "0"]]

Resources:
  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !If [IsFifo, !Sub "${AWS::StackName}-dead.fifo", !Sub "${AWS::StackName}-dead"]
      FifoQueue: !If [IsFifo, true, !Ref AWS::NoValue]
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  Queue:
    Type: AWS::SQS::Queue
    Condition: IsQueue
    Properties:
      QueueName: !If [IsFifo, !Sub "${AWS::StackName}.fifo", !Ref AWS::StackName]
      FifoQueue: !If [IsFifo, true, !Ref AWS::NoValue]
      # The worker extends this while it runs, so it only sets how soon a crash is retried.
      VisibilityTimeout: 60
      SqsManagedSseEnabled: true
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: !Ref MaxReceiveCount

  FeedPolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: HasFeed
    Properties:
      Queues: [!Ref Queue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - !If
            - HasTopic
            - Effect: Allow
              Principal: {Service: sns.amazonaws.com}
              Action: sqs:SendMessage
              Resource: !GetAtt Queue.Arn
              Condition: {ArnEquals: {"aws:SourceArn": !Ref FeedTopicArn}}
            - !Ref AWS::NoValue
          - !If
            - HasBucket
            - Effect: Allow
              Principal: {Service: s3.amazonaws.com}
              Action: sqs:SendMessage
              Resource: !GetAtt Queue.Arn
              Condition:
                ArnEquals: {"aws:SourceArn": !Sub "arn:${AWS::Partition}:s3:::${FeedBucket}"}
                # A bucket's ARN names no account, and anyone can take a name that falls free.
                StringEquals: {"aws:SourceAccount": !Ref AWS::AccountId}
            - !Ref AWS::NoValue

  Subscription:
    Type: AWS::SNS::Subscription
    Condition: HasTopic
    DependsOn: FeedPolicy
    Properties:
      TopicArn: !Ref FeedTopicArn
      Protocol: sqs
      Endpoint: !GetAtt Queue.Arn

  Bucket:
    Type: AWS::S3::Bucket
    Condition: MakesBucket
    # S3 tests the queue's policy when the notification is set.
    DependsOn: FeedPolicy
    Properties:
      BucketName: !Ref FeedBucket
      NotificationConfiguration:
        QueueConfigurations: [{Event: "s3:ObjectCreated:*", Queue: !GetAtt Queue.Arn}]

  LeaseTable:
    Type: AWS::DynamoDB::Table
    Condition: IsStream
    Properties:
      TableName: !Sub "${AWS::StackName}-leases"
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{AttributeName: scope, AttributeType: S}, {AttributeName: id, AttributeType: S}]
      KeySchema: [{AttributeName: scope, KeyType: HASH}, {AttributeName: id, KeyType: RANGE}]

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub "/ecs/${AWS::StackName}"
      RetentionInDays: !Ref LogRetentionDays

  ExecutionRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: ecs-tasks.amazonaws.com}
            Action: sts:AssumeRole
            Condition: {StringEquals: {"aws:SourceAccount": !Ref AWS::AccountId}}
      Policies:
        - PolicyName: start
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # This action takes no resource.
              - {Effect: Allow, Action: "ecr:GetAuthorizationToken", Resource: "*"}
              - Effect: Allow
                Action: ["ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
                Resource: !Sub
                  - arn:${AWS::Partition}:ecr:${Region}:${Account}:repository/${Repository}
                  - Account: !Select [0, !Split [".", !Ref Image]]
                    Region: !Select [3, !Split [".", !Ref Image]]
                    # A delimiter must be a literal, so each partition's end of the host becomes "@".
                    # The repository then follows the first "@", up to a digest's "@" or a tag's ":".
                    Repository: !Select
                      - 0
                      - !Split
                        - ":"
                        - !Select
                          - 1
                          - !Split
                            - "@"
                            - !Join
                              - "@"
                              - !Split
                                - .amazonaws.com/
                                - !Join
                                  - "@"
                                  - !Split [.amazonaws.com.cn/, !Join ["@", !Split [.amazonaws.eu/, !Ref Image]]]
              - {Effect: Allow, Action: ["logs:CreateLogStream", "logs:PutLogEvents"], Resource: !GetAtt Logs.Arn}

  TaskRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: ecs-tasks.amazonaws.com}
            Action: sts:AssumeRole
            Condition: {StringEquals: {"aws:SourceAccount": !Ref AWS::AccountId}}
      ManagedPolicyArns: !If [HasHandlerPolicy, [!Ref HandlerPolicyArn], []]
      Policies:
        - PolicyName: consume
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: ["sqs:SendMessage", "sqs:GetQueueUrl"], Resource: !GetAtt DeadLetterQueue.Arn}
              - !If
                - IsQueue
                - Effect: Allow
                  Action: ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility", "sqs:GetQueueAttributes"]
                  Resource: !GetAtt Queue.Arn
                - Effect: Allow
                  Action: ["kinesis:DescribeStreamSummary", "kinesis:ListShards", "kinesis:GetShardIterator", "kinesis:GetRecords"]
                  Resource: !Ref StreamArn
              - !If
                - IsStream
                - Effect: Allow
                  Action: ["dynamodb:DescribeTable", "dynamodb:Query", "dynamodb:PutItem", "dynamodb:DeleteItem"]
                  Resource: !GetAtt LeaseTable.Arn
                - !Ref AWS::NoValue
              - !If
                - HasBucket
                - {Effect: Allow, Action: "s3:GetObject", Resource: !Sub "arn:${AWS::Partition}:s3:::${FeedBucket}/*"}
                - !Ref AWS::NoValue
              - !If
                - IsLong
                - Effect: Allow
                  Action: ["ecs:UpdateTaskProtection", "ecs:GetTaskProtection"]
                  Resource: !Sub
                    - arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:task/${Name}/*
                    - Name: !If [MakesCluster, !Ref Cluster, !Ref ClusterName]
                - !Ref AWS::NoValue

  Cluster:
    Type: AWS::ECS::Cluster
    Condition: MakesCluster
    Properties:
      ClusterName: !Ref AWS::StackName
      CapacityProviders: [FARGATE, FARGATE_SPOT]

  SecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Condition: MakesSecurityGroup
    Properties:
      GroupDescription: Outbound only
      VpcId: !Ref VpcId

  Task:
    Type: AWS::ECS::TaskDefinition
    Properties:
      Family: !Ref AWS::StackName
      RequiresCompatibilities: [FARGATE]
      NetworkMode: awsvpc
      Cpu: !Ref Cpu
      Memory: !Ref Memory
      RuntimePlatform: {OperatingSystemFamily: LINUX, CpuArchitecture: !Ref Architecture}
      ExecutionRoleArn: !GetAtt ExecutionRole.Arn
      TaskRoleArn: !GetAtt TaskRole.Arn
      ContainerDefinitions:
        - Name: worker
          Image: !Ref Image
          # Above SHUTDOWN_GRACE. Fargate allows no more than 120.
          StopTimeout: !If [StopsSlowly, 120, 30]
          # ECS ignores the image's own HEALTHCHECK.
          HealthCheck: {Command: [CMD, /app/worker, --probe], Interval: 15, Timeout: 5, Retries: 3, StartPeriod: 60}
          LogConfiguration:
            LogDriver: awslogs
            Options: {awslogs-group: !Ref Logs, awslogs-region: !Ref AWS::Region, awslogs-stream-prefix: worker}
          Environment:
            - {Name: SOURCE, Value: !If [IsQueue, !Ref Queue, !Ref StreamArn]}
            - {Name: CONCURRENCY, Value: !Ref Concurrency}
            - {Name: HANDLER_TIMEOUT, Value: !If [HasTimeout, !Ref HandlerTimeout, !If [IsLong, 8h, 15m]]}
            - {Name: SHUTDOWN_GRACE, Value: !If [StopsSlowly, 110s, 25s]}
            - {Name: SCALE_IN_PROTECTION, Value: !Ref LongJobs}
            - {Name: EMF_NAMESPACE, Value: !Sub "Pollwright/${AWS::StackName}"}
            - !If [IsStream, {Name: CONSUMER, Value: !Ref AWS::StackName}, !Ref AWS::NoValue]
            - !If [IsStream, {Name: LEASE_TABLE, Value: !Ref LeaseTable}, !Ref AWS::NoValue]
            - !If [IsStream, {Name: DEAD_LETTER, Value: !GetAtt DeadLetterQueue.Arn}, !Ref AWS::NoValue]

  # With no DesiredCount, the service starts with one task and an update leaves the count alone.
  Service:
    Type: AWS::ECS::Service
    Properties:
      Cluster: !If [MakesCluster, !Ref Cluster, !Ref ClusterName]
      TaskDefinition: !Ref Task
      LaunchType: !If [IsSpot, !Ref AWS::NoValue, FARGATE]
      CapacityProviderStrategy: !If [IsSpot, [{CapacityProvider: FARGATE_SPOT, Weight: 1}], !Ref AWS::NoValue]
      DeploymentConfiguration:
        DeploymentCircuitBreaker: {Enable: true, Rollback: true}
      NetworkConfiguration:
        AwsvpcConfiguration:
          Subnets: !Ref Subnets
          SecurityGroups: !If [MakesSecurityGroup, [!GetAtt SecurityGroup.GroupId], !Ref SecurityGroups]
          AssignPublicIp: !If [IsPublic, ENABLED, DISABLED]

  Tasks:
    Type: AWS::ApplicationAutoScaling::ScalableTarget
    Properties:
      ServiceNamespace: ecs
      ScalableDimension: ecs:service:DesiredCount
      ResourceId: !Join [/, [service, !If [MakesCluster, !Ref Cluster, !Ref ClusterName], !GetAtt Service.Name]]
      MinCapacity: !If [NeedsOneTask, 1, !Ref MinTasks]
      MaxCapacity: !Ref MaxTasks

  TrackCpu:
    Type: AWS::ApplicationAutoScaling::ScalingPolicy
    Condition: IsStream
    Properties:
      PolicyName: cpu
      PolicyType: TargetTrackingScaling
      ScalingTargetId: !Ref Tasks
      TargetTrackingScalingPolicyConfiguration:
        TargetValue: 60
        PredefinedMetricSpecification: {PredefinedMetricType: ECSServiceAverageCPUUtilization}

  TrackBacklog:
    Type: AWS::ApplicationAutoScaling::ScalingPolicy
    Condition: IsQueue
    Properties:
      PolicyName: backlog
      PolicyType: TargetTrackingScaling
      ScalingTargetId: !Ref Tasks
      TargetTrackingScalingPolicyConfiguration:
        TargetValue: !If [HasBacklog, !Ref BacklogPerTask, !If [IsLong, !Ref Concurrency, 100]]
        ScaleOutCooldown: 120
        ScaleInCooldown: 300
        CustomizedMetricSpecification:
          Metrics:
            # Receives keep this above zero when messages finish too fast for the gauges to see them.
            - {Id: backlog, Expression: "(visible + hidden + IF(received > 0, 1, 0)) / tasks", ReturnData: true}
            - Id: visible
              ReturnData: false
              MetricStat:
                Stat: Maximum
                Metric:
                  Namespace: AWS/SQS
                  MetricName: ApproximateNumberOfMessagesVisible
                  Dimensions: [{Name: QueueName, Value: !GetAtt Queue.QueueName}]
            - Id: hidden
              ReturnData: false
              MetricStat:
                Stat: Maximum
                Metric:
                  Namespace: AWS/SQS
                  MetricName: ApproximateNumberOfMessagesNotVisible
                  Dimensions: [{Name: QueueName, Value: !GetAtt Queue.QueueName}]
            - Id: received
              ReturnData: false
              MetricStat:
                Stat: Sum
                Metric:
                  Namespace: AWS/SQS
                  MetricName: NumberOfMessagesReceived
                  Dimensions: [{Name: QueueName, Value: !GetAtt Queue.QueueName}]
            # Each task gives one sample a minute, which counts tasks without Container Insights.
            - Id: tasks
              ReturnData: false
              MetricStat:
                Stat: SampleCount
                Metric:
                  Namespace: AWS/ECS
                  MetricName: CPUUtilization
                  Dimensions:
                    - {Name: ClusterName, Value: !If [MakesCluster, !Ref Cluster, !Ref ClusterName]}
                    - {Name: ServiceName, Value: !GetAtt Service.Name}

  # With no tasks there is no backlog per task, so the first one needs its own policy.
  Wake:
    Type: AWS::ApplicationAutoScaling::ScalingPolicy
    Condition: IsQueue
    Properties:
      PolicyName: wake
      PolicyType: StepScaling
      ScalingTargetId: !Ref Tasks
      StepScalingPolicyConfiguration:
        AdjustmentType: ChangeInCapacity
        Cooldown: 300
        StepAdjustments: [{MetricIntervalLowerBound: 0, ScalingAdjustment: 1}]

  WakeAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: IsQueue
    Properties:
      AlarmName: !Sub "${AWS::StackName}-wake"
      AlarmDescription: Messages wait and no task runs. This starts one, and needs no attention
      AlarmActions: [!Ref Wake]
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      # The latest minute's task sample may only be late.
      EvaluationPeriods: 2
      TreatMissingData: notBreaching
      Metrics:
        - {Id: unserved, Expression: "IF(FILL(tasks, 0) == 0, visible, 0)", ReturnData: true}
        - Id: visible
          ReturnData: false
          MetricStat:
            Stat: Maximum
            Period: 60
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateNumberOfMessagesVisible
              Dimensions: [{Name: QueueName, Value: !GetAtt Queue.QueueName}]
        - Id: tasks
          ReturnData: false
          MetricStat:
            Stat: SampleCount
            Period: 60
            Metric:
              Namespace: AWS/ECS
              MetricName: CPUUtilization
              Dimensions:
                - {Name: ClusterName, Value: !If [MakesCluster, !Ref Cluster, !Ref ClusterName]}
                - {Name: ServiceName, Value: !GetAtt Service.Name}

  AgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub "${AWS::StackName}-age"
      AlarmDescription: The oldest unfinished record is too old
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]
      Namespace: !If [IsQueue, AWS/SQS, !Sub "Pollwright/${AWS::StackName}"]
      MetricName: !If [IsQueue, ApproximateAgeOfOldestMessage, StreamLag]
      Dimensions:
        - !If
          - IsQueue
          - {Name: QueueName, Value: !GetAtt Queue.QueueName}
          - {Name: mapping, Value: !Select [1, !Split [/, !Sub "${StreamArn}/"]]}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 5
      ComparisonOperator: GreaterThanThreshold
      Threshold: !If [HasMaxAge, !Ref MaxAgeSeconds, !If [IsLong, 32400, 1800]]
      # An idle queue reports nothing. A stream's workers always report, unless they are down.
      TreatMissingData: !If [IsQueue, notBreaching, breaching]

  DeadLetterAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub "${AWS::StackName}-dead-letters"
      AlarmDescription: The dead-letter queue is not empty
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching

Outputs:
  QueueUrl: {Condition: IsQueue, Value: !Ref Queue}
  QueueArn: {Condition: IsQueue, Value: !GetAtt Queue.Arn}
  DeadLetterQueueUrl: {Value: !Ref DeadLetterQueue}
  ServiceName: {Value: !GetAtt Service.Name}
  TaskRoleName: {Value: !Ref TaskRole}
  LogGroup: {Value: !Ref Logs}
