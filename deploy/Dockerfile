# From the top of the repository: docker build --file deploy/Dockerfile --tag wasmgrid:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path host --root /out

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home wasmgrid
COPY --from=build /out/bin/wasmgrid /usr/local/bin/
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /home/wasmgrid
EXPOSE 7420
ENTRYPOINT ["wasmgrid"]
