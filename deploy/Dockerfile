# From the top of the checkout:  docker build --file deploy/Dockerfile --tag hawser:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo rustc --locked --release --package hawser --bin hawser -- -C target-feature=+crt-static

FROM scratch
# HTTPS probes use these CAs when none is configured.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/hawser /usr/bin/
COPY LICENSE /usr/share/doc/hawser/
# A port of its own needs neither root nor a capability. A shared port needs the other listener's
# user, and --reclaim needs NET_ADMIN.
USER 65534:65534
ENTRYPOINT ["/usr/bin/hawser"]
CMD ["run"]
