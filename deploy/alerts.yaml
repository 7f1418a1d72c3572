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

  # Averaging over the nodes gives one alert for each server, however many nodes see it fail.
  - alert: HawserBackendFailing
    expr: |
      avg by (job, service, backend) (
        sum without (state) (hawser_backend_state{state=~"down|not-ready"})
      ) > 0.5
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Most nodes find {{ $labels.backend }} down or not ready. Look at that server."

  - alert: HawserEvictingOften
    expr: sum without (backend) (increase(hawser_backend_evictions_total[30m])) > 3.5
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
