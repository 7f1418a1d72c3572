# Prometheus alerts for hawser. They expect a scrape job named "hawser".
groups:
- name: hawser
  rules:
  - alert: HawserDown
    expr: up{job="hawser"} == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "hawser on {{ $labels.instance }} does not answer. See `journalctl -u hawser`."

  - alert: HawserNoUsableBackend
    expr: |
      sum without (backend, state) (
        hawser_backend_state{state=~"ready|recovering"}
          * ignoring (state) group_left () (1 - hawser_backend_withheld)
      ) == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.instance }} has no ready backend for {{ $labels.service }}. See `hawser status`."

  # This and the next two alerts fire once for the fleet. A `cluster` label keeps clusters apart.
  - alert: HawserBackendFailing
    # A node that saw no failure forgets an unlisted server, so the nodes are counted by another series.
    expr: |
      sum by (job, cluster, service, backend) (hawser_backend_failed)
        / ignoring (backend) group_left () count by (job, cluster, service) (hawser_evictions_total) > 0.5
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Most nodes find {{ $labels.backend }} down or not ready. Look at that server."

  - record: service:hawser_ready_backends:median
    expr: |
      quantile by (job, cluster, service) (0.5,
        sum without (backend, state) (hawser_backend_state{state=~"ready|recovering"})
      )

  # This also catches a server that left the list in good order, and did not come back.
  - alert: HawserFewerBackends
    expr: |
      service:hawser_ready_backends:median
        < quantile_over_time(0.5, service:hawser_ready_backends:median[1d])
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.service }} has fewer ready servers than it usually had in the last day."

  - alert: HawserBackendDrained
    expr: count by (job, cluster, service, backend) (hawser_backend_withheld == 1)
    for: 6h
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.backend }} is still drained or evicted on some nodes. See `hawser enable`."

  - alert: HawserEvictingOften
    expr: increase(hawser_evictions_total[30m]) > 3.5
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} keeps changing servers for {{ $labels.service }}. See `hawser events`."

  - alert: HawserDialsFailing
    expr: increase(hawser_resets_total{cause="dial_failed"}[5m]) > 0
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: "No backend takes clients of {{ $labels.service }} on {{ $labels.instance }}. See `hawser events`."

  - alert: HawserUnprotected
    expr: hawser_unprotected == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "hawser does not protect {{ $labels.instance }} ({{ $labels.reason }}). `hawser status` has the remedy."

  - alert: HawserNotListening
    expr: hawser_listening == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "hawser is not on {{ $labels.address }} of {{ $labels.instance }}. Its log says why."

  - alert: HawserBypassed
    expr: hawser_bypassing_connections > 0
    for: 1h
    labels: {severity: info}
    annotations:
      summary: "Connections to {{ $labels.address }} on {{ $labels.instance }} miss hawser. Run `hawser reclaim`."

  - alert: HawserNearConnectionLimit
    expr: hawser_connections / hawser_connections_limit > 0.8
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} will soon refuse clients. Raise max-connections or the limit on open files."

  # With several ready servers, hawser asks one of them for the list every 30 to 60 s. With one, it
  # has only a watch, which can be silent for a long time, so the alert needs at least two.
  - alert: HawserDiscoveryStale
    expr: |
      hawser_discovery_age_seconds > 3600
        and sum without (backend, state) (hawser_backend_state{state="ready"}) > 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} has had no server list for {{ $labels.service }} in an hour. Run `hawser doctor`."

  - alert: HawserCertificateExpiring
    expr: hawser_certificate_expiry_timestamp_seconds - time() < 7 * 86400
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The probes' certificate for {{ $labels.service }} on {{ $labels.instance }} expires within 7 days."
