# `docker compose up` starts LocalStack. `docker compose --profile worker up --build` adds the worker.
services:
  localstack:
    # Later images need an account.
    image: localstack/localstack:4.14.0
    ports:
      - "127.0.0.1:4566:4566"
    environment:
      # Queue URLs then name the host that the caller used, inside this network or outside it.
      SQS_ENDPOINT_STRATEGY: dynamic

  worker:
    build: .
    profiles: [worker]
    depends_on:
      localstack:
        condition: service_healthy
    # Above the worker's shutdown grace of 25 s.
    stop_grace_period: 30s
    environment:
      AWS_ENDPOINT_URL: http://localstack:4566
      AWS_ACCESS_KEY_ID: test
      AWS_SECRET_ACCESS_KEY: test
      AWS_REGION: us-east-1
      AWS_EC2_METADATA_DISABLED: "true"
      SHUTDOWN_GRACE: 25s
      # These come from your shell, if it sets them.
      SOURCE:
      DEAD_LETTER:
      CONSUMER:
      LEASE_TABLE:
      CONCURRENCY:
      HANDLER_TIMEOUT:
      RUST_LOG:
