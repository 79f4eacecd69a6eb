AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Parameters:
  Stage: { Type: String, Default: dev }
Mappings:
  Sizes:
    dev: { Batch: 5 }
    prod: { Batch: 50 }
Conditions:
  IsProd: !Equals [!Ref Stage, prod]
Globals:
  Function:
    Runtime: python3.12
    Timeout: 20
    Environment:
      Variables:
        STAGE: !Ref Stage
        LEVEL: info
Resources:
  OrdersQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub orders-${Stage}
  Clicks:
    Type: AWS::Kinesis::Stream
    Properties:
      Name: !Join ["-", [clicks, !Ref Stage]]
      ShardCount: 1
  Orders:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub ship_${Stage}
      CodeUri: ./orders/
      Handler: src/app.handler
      MemorySize: 512
      AutoPublishAlias: live
      LoggingConfig: { LogFormat: JSON, ApplicationLogLevel: WARN }
      Environment:
        Variables:
          LEVEL: debug
          QUEUE: !GetAtt OrdersQueue.QueueName
          ALERTS: !If [IsProd, "on", !Ref AWS::NoValue]
          VERBOSE: yes
      Events:
        New:
          Type: SQS
          Properties:
            Queue: !GetAtt OrdersQueue.Arn
            BatchSize: !FindInMap [Sizes, !Ref Stage, Batch]
            MaximumBatchingWindowInSeconds: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: { MaximumConcurrency: 4 }
            FilterCriteria:
              Filters:
                - Pattern: '{"body":{"kind":["order"]}}'
  Count:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: count
      CodeUri: count
      Runtime: nodejs22.x
      Handler: index.handler
      ReservedConcurrentExecutions: 2
      Events:
        Clicks:
          Type: Kinesis
          Properties:
            Stream: !GetAtt [Clicks, Arn]
            StartingPosition: LATEST
