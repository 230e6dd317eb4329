# For promtool: every alert fires on the sick server, and none on the healthy one.
rule_files: [../../monitoring/alerts.yaml]
tests:
  - input_series:
      - { series: 'idgen_worker_running{server="sick"}', values: 0x60 }
      - { series: 'idgen_allocator_connected{server="sick"}', values: 0x60 }
      - { series: 'idgen_lease_left_seconds{server="sick"}', values: 600-60x60 }
      - { series: 'idgen_clock_lead_seconds{server="sick"}', values: 3600-60x50 }
      - { series: 'idgen_segment_waits_total{server="sick"}', values: 0+600x60 }
      - { series: 'idgen_time_left_seconds{server="sick"}', values: 86400x60 }
      - { series: 'idgen_worker_running{server="well"}', values: 1x60 }
      - { series: 'idgen_allocator_connected{server="well"}', values: 1x60 }
      - { series: 'idgen_lease_left_seconds{server="well"}', values: 570x60 }
      - { series: 'idgen_lease_missing{server="well"}', values: 1x60 }
      - { series: 'idgen_in_recovery{server="well"}', values: 1x60 }
      - { series: 'idgen_clock_lead_seconds{server="well"}', values: 1x60 }
      - { series: 'idgen_segment_waits_total{server="well"}', values: 3x60 }
      - { series: 'idgen_time_left_seconds{server="well"}', values: 2000000000x60 }
    promql_expr_test:
      - expr: count by (server) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples: [{ labels: '{server="sick"}', value: 6 }]
