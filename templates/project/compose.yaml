# `docker compose up` starts __SERVER__. `docker compose --profile worker up --build` adds the worker.
services:
@aws        localstack:
@aws          # Later images need an account.
@aws          image: localstack/localstack:4.14.0
@aws          ports:
@aws            - "127.0.0.1:4566:4566"
@aws          environment:
@aws            # Queue URLs then name the host that the caller used, inside this network or outside it.
@aws            SQS_ENDPOINT_STRATEGY: dynamic
@broker     broker:
@rabbitmq     image: rabbitmq:4.2
@rabbitmq     ports:
@rabbitmq       - "127.0.0.1:5672:5672"
@activemq     image: apache/activemq-classic:5.18.7
@activemq     ports:
@activemq       - "127.0.0.1:61613:61613"
@broker       healthcheck:
@rabbitmq       test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/5672"]
@activemq       test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/61613"]
@broker         interval: 2s
@broker         retries: 60

  worker:
    build: .
    profiles: [worker]
    depends_on:
@aws            localstack:
@broker         broker:
        condition: service_healthy
    # Above the worker's shutdown grace of 25 s.
    stop_grace_period: 30s
    environment:
@rabbitmq       BROKER_URL: amqp://broker:5672
@activemq       BROKER_URL: stomp://broker:61613
@aws            AWS_ENDPOINT_URL: http://localstack:4566
      AWS_ACCESS_KEY_ID: test
      AWS_SECRET_ACCESS_KEY: test
      AWS_REGION: us-east-1
      AWS_EC2_METADATA_DISABLED: "true"
      SHUTDOWN_GRACE: 25s
      # These come from your shell, if it sets them.
      SOURCE:
      DEAD_LETTER:
@sharded        CONSUMER:
@sharded        LEASE_TABLE:
      CONCURRENCY:
      HANDLER_TIMEOUT:
      RUST_LOG:
