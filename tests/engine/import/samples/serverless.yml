service: shop
provider:
  name: aws
  runtime: nodejs20.x
  stage: ${opt:stage, 'dev'}
  region: eu-west-1
  environment:
    TABLE: ${self:service}-${sls:stage}
    LEVEL: ${env:SHOP_LEVEL, 'info'}
params:
  default: { size: 3 }
  prod: { size: 7 }
custom:
  timeouts: { dev: 11, prod: 22 }
  common: &common
    memorySize: 256
functions:
  ship-orders:
    <<: *common
    handler: src/orders.handler
    timeout: ${self:custom.timeouts.${sls:stage}}
    environment:
      QUEUE: !GetAtt Orders.QueueName
    events:
      - sqs:
          arn: !GetAtt Orders.Arn
          batchSize: ${param:size}
          maximumBatchingWindow: 1
          maximumConcurrency: 5
          functionResponseType: ReportBatchItemFailures
          filterPatterns:
            - body: { kind: [order, null], total: [{ numeric: [">", 10] }] }
  count:
    handler: count.handler
    runtime: python3.12
    events:
      - stream: arn:aws:kinesis:eu-west-1:111122223333:stream/clicks
      - stream:
          arn: arn:aws:kinesis:eu-west-1:111122223333:stream/views
          consumer: true
          startingPosition: LATEST
          maximumRetryAttempts: 2
          destinations:
            onFailure: arn:aws:sqs:eu-west-1:111122223333:failed
resources:
  Resources:
    Orders:
      Type: AWS::SQS::Queue
      Properties:
        QueueName: orders-${self:provider.stage}
