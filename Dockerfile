FROM rust:1.95-slim-trixie AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends jq make \
    && rustup target add wasm32-wasip2
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target,sharing=locked \
    rm -rf target/dist \
    && make archive \
    && packaging/install.sh --prefix /out target/dist/*.tar.gz

FROM debian:trixie-slim
# bubblewrap works only where the container may make user namespaces.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home forgeguard \
    && install -d -o forgeguard -g forgeguard -m 700 /var/cache/forgeguard
COPY --from=build /out/bin /usr/local/bin
COPY --from=build /out/share/doc /usr/local/share/doc
# Compiled plugins fit only one kind of CPU, so the cache is filled at the first start and not here.
ENV XDG_CACHE_HOME=/var/cache
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /home/forgeguard
EXPOSE 8081
# As process 1, forgeguard would ignore SIGTERM while it starts, and reap no orphans of commands.
ENTRYPOINT ["tini", "--", "forgeguard"]
CMD ["--help"]
