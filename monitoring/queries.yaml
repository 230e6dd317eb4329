# For postgres_exporter --extend.query-path. Connect to a database that has the extension, as a
# member of pg_monitor.

idgen:
  query: |
    SELECT (s->>'worker_running')::boolean::integer AS worker_running,
           (s->>'in_recovery')::boolean::integer AS in_recovery,
           (s->>'node')::integer AS node,
           extract(epoch FROM (s->>'lease_until')::timestamptz - now())::float8 AS lease_left_seconds,
           (s->>'clock_lead_ms')::float8 / 1000 AS clock_lead_seconds,
           (s->>'clock_steps_back')::bigint AS clock_steps_back_total,
           extract(epoch FROM (s->>'time_runs_out')::timestamptz - now())::float8 AS time_left_seconds,
           (s->'allocator'->>'connected')::boolean::integer AS allocator_connected,
           (s->>'mode' = 'member' AND s->>'node' IS NULL)::integer AS lease_missing
    FROM idgen_status() s
  metrics:
    - worker_running: { usage: GAUGE, description: 1 if the background worker is running }
    - in_recovery: { usage: GAUGE, description: 1 on a standby }
    - node: { usage: GAUGE, description: The node number in use }
    - lease_left_seconds: { usage: GAUGE, description: Time until the lease ends; NaN without one }
    - clock_lead_seconds: { usage: GAUGE, description: How far the last snowflake ID is ahead of the clock }
    - clock_steps_back_total: { usage: COUNTER, description: Steps back of the clock that callers have seen }
    - time_left_seconds: { usage: GAUGE, description: Time until the 41 time bits run out }
    - allocator_connected: { usage: GAUGE, description: 1 if the allocator answers; NaN unless a member }
    - lease_missing: { usage: GAUGE, description: 1 on a member that has no node number }

idgen_segment:
  query: SELECT tag, max_id, values_left, current_step, grants AS grants_total, waits AS waits_total FROM idgen.segment_status
  metrics:
    - tag: { usage: LABEL, description: The tag }
    - max_id: { usage: GAUGE, description: The highest value granted }
    - values_left: { usage: GAUGE, description: Values left in memory }
    - current_step: { usage: GAUGE, description: The size of the last block }
    - grants_total: { usage: COUNTER, description: Blocks granted to this server }
    - waits_total: { usage: COUNTER, description: Calls that found no value ready }
