# A Node.js Lambda function under Pollwright. Build it in the function's folder, beside its worker.toml.
ARG NODE_VERSION=22
ARG POLLWRIGHT_IMAGE=pollwright:local

# hadolint ignore=DL3006
FROM ${POLLWRIGHT_IMAGE} AS pollwright

FROM node:${NODE_VERSION}-bookworm AS build
# The runtime client compiles a part of itself.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends autoconf automake cmake libtool \
    && rm -rf /var/lib/apt/lists/*
# Lambda's runtime has the whole AWS SDK. Name here the parts that the function uses and does not bring.
ARG AWS_SDK="client-dynamodb lib-dynamodb client-s3 client-secrets-manager client-sns client-sqs client-ssm"
WORKDIR /var/runtime
# The linter cannot see the versions in "$@".
# hadolint ignore=DL3016
RUN set -- aws-lambda-ric@3.3.0 && for part in $AWS_SDK; do set -- "$@" "@aws-sdk/$part@3"; done \
    && npm_config_nodedir=/usr/local npm install --prefix . "$@"
WORKDIR /var/task
COPY . .
RUN if [ -f package-lock.json ]; then npm ci --omit=dev; elif [ -f package.json ]; then npm install --omit=dev; fi \
    && chmod -R a+rX .

FROM node:${NODE_VERSION}-bookworm-slim
# Debian drops a version of a package once it has a newer one.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 65532 function && useradd --uid 65532 --gid 65532 --create-home function
COPY --from=pollwright /pollwright /usr/local/bin/pollwright
# The templates' health check is `/app/worker --probe`, whatever the image holds.
RUN mkdir /app && ln -s /usr/local/bin/pollwright /app/worker
# Both `require` and `import` look in the parent folder, after the function's own modules.
COPY --from=build /var/runtime/node_modules /var/node_modules
COPY --from=build /var/task /var/task
ENV LANG=C.UTF-8 PATH=$PATH:/var/node_modules/.bin
WORKDIR /var/task
USER 65532:65532
ENV POLLWRIGHT_CONFIG=/var/task/worker.toml POLLWRIGHT_LISTEN=0.0.0.0:8080
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s CMD ["/app/worker", "--probe"]
# tini reaps what a function leaves behind. It signals only the worker, so that running calls can finish.
ENTRYPOINT ["tini", "-s", "--", "pollwright"]
CMD ["run"]
