# A Python Lambda function under Pollwright. Build it in the function's folder, beside its worker.toml.
ARG PYTHON_VERSION=3.13
ARG POLLWRIGHT_IMAGE=pollwright:local

# hadolint ignore=DL3006
FROM ${POLLWRIGHT_IMAGE} AS pollwright

FROM python:${PYTHON_VERSION}-bookworm AS build
WORKDIR /var/task
COPY . .
RUN if [ -f requirements.txt ]; then pip install --no-cache-dir --target . --requirement requirements.txt; fi \
    && chmod -R a+rX .

FROM python:${PYTHON_VERSION}-slim-bookworm
# Debian drops a version of a package once it has a newer one.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 65532 function && useradd --uid 65532 --gid 65532 --create-home function
# Lambda's runtime has these too. The function's own copies come first on the path, as they do there.
RUN pip install --no-cache-dir awslambdaric==4.2.3 boto3==1.43.106
COPY --from=pollwright /pollwright /usr/local/bin/pollwright
# The templates' health check is `/app/worker --probe`, whatever the image holds.
RUN mkdir /app && ln -s /usr/local/bin/pollwright /app/worker
COPY --from=build /var/task /var/task
WORKDIR /var/task
USER 65532:65532
ENV LANG=C.UTF-8 POLLWRIGHT_CONFIG=/var/task/worker.toml POLLWRIGHT_LISTEN=0.0.0.0:8080
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s CMD ["/app/worker", "--probe"]
# tini reaps what a function leaves behind. It signals only the worker, so that running calls can finish.
ENTRYPOINT ["tini", "-s", "--", "pollwright"]
CMD ["run"]
