FROM rust:1.94.1-slim-bookworm AS build
WORKDIR /build

# Dependencies build against an empty program, so that a change in src/ reuses this layer.
# The pattern also matches Cargo.lock, which a new project does not have yet.
COPY Cargo.* ./
COPY vendor vendor
RUN mkdir src && echo 'fn main() {}' >src/main.rs && cargo build --profile dist --no-default-features

# COPY keeps modification times, so Cargo would otherwise take the empty program for the newer one.
COPY src src
RUN touch src/main.rs && cargo build --profile dist --no-default-features

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /build/target/dist/worker /app/worker
COPY worker.toml /app/worker.toml
WORKDIR /app
USER 65532:65532
ENV POLLWRIGHT_CONFIG=/app/worker.toml LISTEN=0.0.0.0:8080
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s CMD ["/app/worker", "--probe"]
# No shell in between, so SIGTERM reaches the worker.
ENTRYPOINT ["/app/worker"]
