# For promtool: every alert fires on the sick server, and none on the healthy one.
rule_files: [../../monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'idgen_worker_running{server="sick"}', values: 0+0x60 }
      - { series: 'idgen_allocator_connected{server="sick"}', values: 0+0x60 }
      - { series: 'idgen_lease_left_seconds{server="sick"}', values: 600-60x60 }
      - { series: 'idgen_clock_lead_seconds{server="sick"}', values: 3600-60x50 }
      - { series: 'idgen_segment_waits_total{server="sick", tag="t"}', values: 0+600x60 }
      - { series: 'idgen_time_left_seconds{server="sick"}', values: 86400x60 }
      - { series: 'idgen_worker_running{server="well"}', values: 1x60 }
      - { series: 'idgen_allocator_connected{server="well"}', values: 1x60 }
      - { series: 'idgen_lease_left_seconds{server="well"}', values: 570x60 }
      - { series: 'idgen_lease_missing{server="well"}', values: 1x60 }
      - { series: 'idgen_in_recovery{server="well"}', values: 1x60 }
      - { series: 'idgen_clock_lead_seconds{server="well"}', values: 1x60 }
      - { series: 'idgen_segment_waits_total{server="well"}', values: 3x60 }
      - { series: 'idgen_time_left_seconds{server="well"}', values: 2000000000x60 }
    alert_rule_test:
      - alertname: IdgenWorkerDown
        eval_time: 45m
        exp_alerts:
          - exp_labels: { server: sick, severity: critical }
            exp_annotations: { summary: "The idgen worker is not running, so no range can be granted" }
      - alertname: IdgenAllocatorAway
        eval_time: 45m
        exp_alerts:
          - exp_labels: { server: sick, severity: warning }
            exp_annotations: { summary: "The allocator does not answer; this server is living on what it holds" }
      - alertname: IdgenLeaseEnding
        eval_time: 45m
        exp_alerts:
          - exp_labels: { server: sick, severity: critical }
            exp_annotations: { summary: "The node number is not being renewed, so snowflake_next() will fail" }
      - alertname: IdgenIdsAheadOfClock
        eval_time: 45m
        exp_alerts:
          - exp_labels: { server: sick, severity: warning }
            exp_annotations: { summary: "Snowflake IDs carry times that are ahead of the clock" }
      - alertname: IdgenCallersWaiting
        eval_time: 45m
        exp_alerts:
          - exp_labels: { server: sick, severity: warning, tag: t }
            exp_annotations: { summary: "Callers keep waiting for blocks of tag t" }
      - alertname: IdgenTimeRunningOut
        eval_time: 45m
        exp_alerts:
          - exp_labels: { server: sick, severity: warning }
            exp_annotations: { summary: "Snowflake timestamps run out within two years" }
