# Prometheus rules over sql_exporter.yaml. docs/operations.md has the remedy for each.

groups:
  - name: idgen
    rules:
      - alert: IdgenWorkerDown
        expr: sql_idgen{col="worker_running"} == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "The idgen worker is not running, so no range can be granted" }
      - alert: IdgenAllocatorAway
        expr: sql_idgen{col="allocator_connected"} == 0
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "The allocator does not answer; this server is living on its reserve" }
      - alert: IdgenLeaseEnding
        # For the default idgen.lease_time, under which a healthy member has 9 minutes or more.
        expr: >
          (sql_idgen{col="lease_left_seconds"} < 300 or (sql_idgen{col="lease_missing"} == 1 and ignoring (col) sql_idgen{col="in_recovery"} == 0))
          and ignoring (col) sql_idgen{col="allocator_connected"} == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "The node number is not being renewed, so snowflake_next() will fail" }
      - alert: IdgenReserveEnding
        expr: sql_idgen{col="reserve_seconds"} < 6 * 3600 and ignoring (col) sql_idgen{col="is_alone"} == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "This server is on its own, and its reserve lasts less than six hours" }
      - alert: IdgenMemberSilent
        # For the default idgen.lease_time, under which a member is noted as heard once a minute.
        expr: sql_idgen{col="member_silence_seconds"} > 180
        labels: { severity: warning }
        annotations: { summary: "A member is silent, and a restore of the allocator would wait for it" }
      - alert: IdgenCallsRefused
        expr: increase(sql_idgen{col="refused_total"}[5m]) > 0
        labels: { severity: critical }
        annotations: { summary: "Calls for IDs are failing; idgen_status() says why" }
      - alert: IdgenIdsAheadOfClock
        expr: sql_idgen{col="clock_lead_seconds"} > 10
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "Snowflake IDs carry times that are ahead of the clock" }
      - alert: IdgenCallersWaiting
        expr: rate(sql_idgen_segment{col="waits_total"}[5m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Callers keep waiting for blocks of tag {{ $labels.tag }}" }
      - alert: IdgenTimeRunningOut
        expr: sql_idgen{col="time_left_seconds"} < 2 * 365 * 86400
        labels: { severity: warning }
        annotations: { summary: "Snowflake timestamps run out within two years" }
      - alert: IdgenRefusing
        expr: sql_idgen{col="refusing"} == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "No new range is granted; idgen_status() says what it is waiting for" }
      - alert: IdgenKeyRunningOut
        expr: sql_idgen_column{col="used"} > 0.75
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.relation }}.{{ $labels.column_name }} has used three quarters of its range" }
      - alert: IdgenPlainSequence
        expr: sql_idgen{col="plain_sequences"} > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "A column on a member counts by a plain sequence, so other shards repeat its keys" }
