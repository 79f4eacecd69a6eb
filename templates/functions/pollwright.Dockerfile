# The `pollwright` command, for the functions' images to copy. Build it from the root of a checkout.
FROM rust:1.94.1-slim-bookworm AS build
WORKDIR /build
COPY . .
RUN cargo install --locked --path . --features cli --root /out

FROM scratch
COPY --from=build /out/bin/pollwright /pollwright
