# Prometheus rules over queries.yaml. docs/operations.md has the remedy for each.

groups:
  - name: idgen
    rules:
      - alert: IdgenWorkerDown
        expr: idgen_worker_running == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "The idgen worker is not running, so no range can be granted" }
      - alert: IdgenAllocatorAway
        expr: idgen_allocator_connected == 0
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "The allocator does not answer; this server is living on what it holds" }
      - alert: IdgenLeaseEnding
        # For the default idgen.lease_time, under which a healthy member has 9 minutes or more.
        expr: idgen_lease_left_seconds < 300 or (idgen_lease_missing == 1 and idgen_in_recovery == 0)
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "The node number is not being renewed, so snowflake_next() will fail" }
      - alert: IdgenIdsAheadOfClock
        expr: idgen_clock_lead_seconds > 10
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "Snowflake IDs carry times that are ahead of the clock" }
      - alert: IdgenCallersWaiting
        expr: rate(idgen_segment_waits_total[5m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Callers keep waiting for blocks of tag {{ $labels.tag }}" }
      - alert: IdgenTimeRunningOut
        expr: idgen_time_left_seconds < 2 * 365 * 86400
        labels: { severity: warning }
        annotations: { summary: "Snowflake timestamps run out within two years" }
