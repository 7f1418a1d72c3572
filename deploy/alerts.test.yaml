# promtool test rules deploy/alerts.test.yaml
# In each case, node "a" meets the alert's condition and node "b" almost does.
rule_files: [alerts.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'up{job="hawser",instance="a"}', values: 0x10}
  - {series: 'up{job="hawser",instance="b"}', values: 1x6 0x3}
  - {series: 'up{job="other",instance="b"}', values: 0x10}
  alert_rule_test:
  - alertname: HawserDown
    eval_time: 10m
    exp_alerts:
    - exp_labels: {severity: warning, job: hawser, instance: a}
      exp_annotations: {summary: "hawser on a does not answer. See `journalctl -u hawser`."}

- interval: 1m
  input_series:
  - {series: 'hawser_backend_state{instance="a",service="api",backend="x",state="ready"}', values: 1x5}
  - {series: 'hawser_backend_withheld{instance="a",service="api",backend="x"}', values: 1x5}
  - {series: 'hawser_backend_state{instance="a",service="api",backend="y",state="ready"}', values: 0x5}
  - {series: 'hawser_backend_state{instance="a",service="api",backend="y",state="down"}', values: 1x5}
  - {series: 'hawser_backend_withheld{instance="a",service="api",backend="y"}', values: 0x5}
  - {series: 'hawser_backend_state{instance="b",service="api",backend="x",state="ready"}', values: 0x5}
  - {series: 'hawser_backend_state{instance="b",service="api",backend="x",state="recovering"}', values: 1x5}
  - {series: 'hawser_backend_withheld{instance="b",service="api",backend="x"}', values: 0x5}
  alert_rule_test:
  - alertname: HawserNoUsableBackend
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: critical, instance: a, service: api}
      exp_annotations: {summary: "a has no ready backend for api. See `hawser status`."}

- interval: 1m
  input_series:
  - {series: 'hawser_backend_failed{instance="a",service="api",backend="x"}', values: 1x10}
  - {series: 'hawser_backend_failed{instance="b",service="api",backend="x"}', values: 1x10}
  - {series: 'hawser_backend_failed{instance="a",service="api",backend="y"}', values: 1x10}
  - {series: 'hawser_evictions_total{instance="a",service="api"}', values: 0x10}
  - {series: 'hawser_evictions_total{instance="b",service="api"}', values: 0x10}
  alert_rule_test:
  - alertname: HawserBackendFailing
    eval_time: 10m
    exp_alerts:
    - exp_labels: {severity: warning, service: api, backend: x}
      exp_annotations: {summary: "Most nodes find x down or not ready. Look at that server."}

- interval: 1m
  input_series:
  - {series: 'hawser_backend_state{instance="a",service="api",backend="x",state="ready"}', values: 1x80}
  - {series: 'hawser_backend_state{instance="a",service="api",backend="y",state="ready"}', values: 1x59 stale}
  - {series: 'hawser_backend_state{instance="b",service="etcd",backend="x",state="ready"}', values: 1x80}
  - {series: 'hawser_backend_state{instance="b",service="etcd",backend="y",state="ready"}', values: _x40 1x19 stale}
  alert_rule_test:
  - alertname: HawserFewerBackends
    eval_time: 80m
    exp_alerts:
    - exp_labels: {severity: warning, service: api}
      exp_annotations: {summary: "api has fewer ready servers than it usually had in the last day."}

- interval: 1m
  input_series:
  - {series: 'hawser_backend_withheld{instance="a",service="api",backend="x"}', values: 1x370}
  - {series: 'hawser_backend_withheld{instance="b",service="api",backend="y"}', values: 0x30 1x339}
  alert_rule_test:
  - alertname: HawserBackendDrained
    eval_time: 370m
    exp_alerts:
    - exp_labels: {severity: warning, service: api, backend: x}
      exp_annotations: {summary: "x is still drained or evicted on some nodes. See `hawser enable`."}

- interval: 1m
  input_series:
  - {series: 'hawser_evictions_total{instance="a",service="api"}', values: 0x10 2x9 4x9}
  - {series: 'hawser_evictions_total{instance="b",service="api"}', values: 50x10 51x9 53x9}
  alert_rule_test:
  - alertname: HawserEvictingOften
    eval_time: 30m
    exp_alerts:
    - exp_labels: {severity: warning, instance: a, service: api}
      exp_annotations: {summary: "a keeps changing servers for api. See `hawser events`."}

- interval: 1m
  input_series:
  - {series: 'hawser_resets_total{instance="a",service="api",cause="dial_failed"}', values: 0+1x15}
  - {series: 'hawser_resets_total{instance="b",service="api",cause="dial_failed"}', values: 0x12 90x2}
  - {series: 'hawser_resets_total{instance="b",service="api",cause="client"}', values: 0+1x15}
  alert_rule_test:
  - alertname: HawserDialsFailing
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: critical, instance: a, service: api, cause: dial_failed}
      exp_annotations: {summary: "No backend takes clients of api on a. See `hawser events`."}

- interval: 1m
  input_series:
  - {series: 'hawser_listening{instance="a",address="127.0.0.1:6443"}', values: 0x15}
  - {series: 'hawser_listening{instance="b",address="127.0.0.1:6443"}', values: 1x10 0x4}
  alert_rule_test:
  - alertname: HawserNotListening
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, instance: a, address: "127.0.0.1:6443"}
      exp_annotations: {summary: "hawser is not on 127.0.0.1:6443 of a. Its log says why."}

- interval: 1m
  input_series:
  - {series: 'hawser_bypassing_connections{instance="a",address="127.0.0.1:6443"}', values: 2x70}
  - {series: 'hawser_bypassing_connections{instance="b",address="127.0.0.1:6443"}', values: 0x30 2x39}
  alert_rule_test:
  - alertname: HawserBypassed
    eval_time: 70m
    exp_alerts:
    - exp_labels: {severity: info, instance: a, address: "127.0.0.1:6443"}
      exp_annotations: {summary: "Connections to 127.0.0.1:6443 on a miss hawser. Run `hawser reclaim`."}

- interval: 1m
  input_series:
  - {series: 'hawser_unprotected{instance="a",reason="bypassed"}', values: 1x10}
  - {series: 'hawser_unprotected{instance="a",reason="node"}', values: 0x10}
  - {series: 'hawser_unprotected{instance="b",reason="not_joined"}', values: 0x6 1x3}
  alert_rule_test:
  - alertname: HawserUnprotected
    eval_time: 10m
    exp_alerts:
    - exp_labels: {severity: warning, instance: a, reason: bypassed}
      exp_annotations: {summary: "hawser does not protect a (bypassed). `hawser status` has the remedy."}

- interval: 1m
  input_series:
  - {series: 'hawser_connections{instance="a"}', values: 81x10}
  - {series: 'hawser_connections_limit{instance="a"}', values: 100x10}
  - {series: 'hawser_connections{instance="b"}', values: 790x10}
  - {series: 'hawser_connections_limit{instance="b"}', values: 1000x10}
  alert_rule_test:
  - alertname: HawserNearConnectionLimit
    eval_time: 10m
    exp_alerts:
    - exp_labels: {severity: warning, instance: a}
      exp_annotations: {summary: "a will soon refuse clients. Raise max-connections or the limit on open files."}

- interval: 1m
  input_series:
  - {series: 'hawser_discovery_age_seconds{instance="a",service="api"}', values: 0+60x70}
  - {series: 'hawser_backend_state{instance="a",service="api",backend="x",state="ready"}', values: 1x70}
  - {series: 'hawser_backend_state{instance="a",service="api",backend="y",state="ready"}', values: 1x70}
  - {series: 'hawser_discovery_age_seconds{instance="b",service="api"}', values: 0+60x70}
  - {series: 'hawser_backend_state{instance="b",service="api",backend="x",state="ready"}', values: 1x70}
  alert_rule_test:
  - alertname: HawserDiscoveryStale
    eval_time: 70m
    exp_alerts:
    - exp_labels: {severity: warning, instance: a, service: api}
      exp_annotations: {summary: "a has had no server list for api in an hour. Run `hawser doctor`."}

- interval: 1m
  input_series:
  - {series: 'hawser_certificate_expiry_timestamp_seconds{instance="a",service="api"}', values: 600000x20}
  - {series: 'hawser_certificate_expiry_timestamp_seconds{instance="b",service="api"}', values: 700000x20}
  alert_rule_test:
  - alertname: HawserCertificateExpiring
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning, instance: a, service: api}
      exp_annotations: {summary: "The probes' certificate for api on a expires within 7 days."}
