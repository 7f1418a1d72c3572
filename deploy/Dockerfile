# deploy/image builds this, in a directory that has the three files below.
FROM scratch
# HTTPS probes use these CAs when none is configured.
COPY ca-certificates.crt /etc/ssl/certs/
COPY hawser /usr/bin/
COPY LICENSE /usr/share/doc/hawser/
# A port of its own needs neither root nor a capability. A shared port needs the other listener's
# user, and --reclaim needs NET_ADMIN.
USER 65534:65534
ENTRYPOINT ["/usr/bin/hawser"]
CMD ["run"]
