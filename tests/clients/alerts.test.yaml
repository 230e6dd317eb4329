# For promtool: every alert fires on a sick server, and none on the healthy one.
rule_files: [../../monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'sql_idgen{col="worker_running", server="sick"}', values: 0+0x60 }
      - { series: 'sql_idgen{col="allocator_connected", server="sick"}', values: 0+0x60 }
      - { series: 'sql_idgen{col="lease_left_seconds", server="sick"}', values: 600-60x60 }
      - { series: 'sql_idgen{col="lease_left_seconds", server="refused"}', values: 600-60x60 }
      - { series: 'sql_idgen{col="allocator_connected", server="refused"}', values: 1x60 }
      - { series: 'sql_idgen{col="reserve_seconds", server="sick"}', values: 9000-60x60 }
      - { series: 'sql_idgen{col="is_alone", server="sick"}', values: 1x60 }
      - { series: 'sql_idgen{col="member_silence_seconds", server="sick"}', values: 0+60x60 }
      - { series: 'sql_idgen{col="refused_total", server="sick"}', values: 0+1x60 }
      - { series: 'sql_idgen{col="reserve_seconds", server="well"}', values: 600x60 }
      - { series: 'sql_idgen{col="is_alone", server="well"}', values: 0x60 }
      - { series: 'sql_idgen{col="member_silence_seconds", server="well"}', values: 59x60 }
      - { series: 'sql_idgen{col="refused_total", server="well"}', values: 7x60 }
      - { series: 'sql_idgen{col="clock_lead_seconds", server="sick"}', values: 3600-60x50 }
      - { series: 'sql_idgen_segment{col="waits_total", server="sick", tag="t"}', values: 0+600x60 }
      - { series: 'sql_idgen{col="time_left_seconds", server="sick"}', values: 86400x60 }
      - { series: 'sql_idgen{col="worker_running", server="well"}', values: 1x60 }
      - { series: 'sql_idgen{col="allocator_connected", server="well"}', values: 1x60 }
      - { series: 'sql_idgen{col="lease_left_seconds", server="well"}', values: 570x60 }
      - { series: 'sql_idgen{col="lease_missing", server="well"}', values: 1x60 }
      - { series: 'sql_idgen{col="in_recovery", server="well"}', values: 1x60 }
      - { series: 'sql_idgen{col="clock_lead_seconds", server="well"}', values: 1x60 }
      - { series: 'sql_idgen_segment{col="waits_total", server="well"}', values: 3x60 }
      - { series: 'sql_idgen{col="time_left_seconds", server="well"}', values: 2000000000x60 }
      - { series: 'sql_idgen{col="refusing", server="sick"}', values: 1x60 }
      - { series: 'sql_idgen{col="refusing", server="well"}', values: 0x60 }
      - { series: 'sql_idgen{col="plain_sequences", server="sick"}', values: 2x60 }
      - { series: 'sql_idgen{col="plain_sequences", server="well"}', values: 0x60 }
      - { series: 'sql_idgen_column{col="used", server="sick", relation="t", column_name="id"}', values: 0.8x60 }
      - { series: 'sql_idgen_column{col="used", server="well", relation="t", column_name="id"}', values: 0.5x60 }
    alert_rule_test:
      - alertname: IdgenWorkerDown
        eval_time: 45m
        exp_alerts:
          - exp_labels: { col: worker_running, server: sick, severity: critical }
            exp_annotations: { summary: "The idgen worker is not running, so no range can be granted" }
      - alertname: IdgenAllocatorAway
        eval_time: 45m
        exp_alerts:
          - exp_labels: { col: allocator_connected, server: sick, severity: warning }
            exp_annotations: { summary: "The allocator does not answer; this server is living on its reserve" }
      - alertname: IdgenLeaseEnding
        eval_time: 45m
        exp_alerts:
          - exp_labels: { col: lease_left_seconds, server: refused, severity: critical }
            exp_annotations: { summary: "The node number is not being renewed, so snowflake_next() will fail" }
      - alertname: IdgenReserveEnding
        eval_time: 45m
        exp_alerts:
          - exp_labels: { col: reserve_seconds, server: sick, severity: critical }
            exp_annotations: { summary: "This server is on its own, and its reserve lasts less than six hours" }
      - alertname: IdgenMemberSilent
        eval_time: 45m
        exp_alerts:
          - exp_labels: { col: member_silence_seconds, server: sick, severity: warning }
            exp_annotations: { summary: "A member is silent, and a restore of the allocator would wait for it" }
      - alertname: IdgenCallsRefused
        eval_time: 45m
        exp_alerts:
          - exp_labels: { col: refused_total, server: sick, severity: critical }
            exp_annotations: { summary: "Calls for IDs are failing; idgen_status() says why" }
      - alertname: IdgenIdsAheadOfClock
        eval_time: 45m
        exp_alerts:
          - exp_labels: { col: clock_lead_seconds, server: sick, severity: warning }
            exp_annotations: { summary: "Snowflake IDs carry times that are ahead of the clock" }
      - alertname: IdgenCallersWaiting
        eval_time: 45m
        exp_alerts:
          - exp_labels: { col: waits_total, server: sick, severity: warning, tag: t }
            exp_annotations: { summary: "Callers keep waiting for blocks of tag t" }
      - alertname: IdgenTimeRunningOut
        eval_time: 45m
        exp_alerts:
          - exp_labels: { col: time_left_seconds, server: sick, severity: warning }
            exp_annotations: { summary: "Snowflake timestamps run out within two years" }
      - alertname: IdgenRefusing
        eval_time: 45m
        exp_alerts:
          - exp_labels: { col: refusing, server: sick, severity: critical }
            exp_annotations: { summary: "No new range is granted; idgen_status() says what it is waiting for" }
      - alertname: IdgenKeyRunningOut
        eval_time: 45m
        exp_alerts:
          - exp_labels: { col: used, server: sick, severity: warning, relation: t, column_name: id }
            exp_annotations: { summary: "t.id has used three quarters of its range" }
      - alertname: IdgenPlainSequence
        eval_time: 45m
        exp_alerts:
          - exp_labels: { col: plain_sequences, server: sick, severity: warning }
            exp_annotations: { summary: "A column on a member counts by a plain sequence, so other shards repeat its keys" }
