# One image for every daemon and command. docs/guides/install.md says how to run it.

FROM rust:1.95-bookworm AS build
# clang compiles the probes, and protoc the etcd client's protocol.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends clang protobuf-compiler libprotobuf-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN cargo install --locked --profile dist --path cli --root /out

FROM debian:bookworm-slim
# For systemctl: on a host that runs systemd, the agent limits units and pods through it.
# tzdata is for local times in queries, and ca-certificates for the incident webhook.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates systemd tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 7420 --user-group --home-dir /var/lib/tenantry tenantry \
    && install --directory --owner tenantry --group tenantry /var/lib/tenantry
# Among the host's processes, systemctl would take this for a chroot and do nothing.
ENV SYSTEMD_IGNORE_CHROOT=1
COPY --from=build /out/bin/tenantry /usr/local/bin/tenantry
COPY LICENSE /usr/share/doc/tenantry/copyright
COPY controller/dashboard/dist/licenses.txt /usr/share/doc/tenantry/copyright.dashboard
USER 7420:7420
VOLUME /var/lib/tenantry
EXPOSE 7420
ENTRYPOINT ["tenantry"]
CMD ["--help"]
