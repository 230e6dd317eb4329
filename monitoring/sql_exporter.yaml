# For justwatchcom's sql_exporter, which Debian packages as prometheus-sql-exporter. Put in a
# connection for each server, to a database that has the extension, as a member of pg_monitor.
# Each value becomes a series such as sql_idgen{col="node"}. One that does not apply is NaN.

jobs:
  - name: idgen
    interval: 30s
    connections: ["postgres://monitor@localhost:5432/app"]
    queries:
      - name: idgen
        help: The state of idgen on one server
        values:
          - worker_running # 1 if the background worker is running
          - in_recovery # 1 on a standby
          - refusing # 1 while idgen_status() has a cause under waiting_for
          - refused_total # Calls for an ID that have failed since the start
          - reserve_seconds # How long this server could go on alone
          - is_alone # 1 while it lives on its reserve
          - member_silence_seconds # At an allocator, since the most silent member was noted as heard
          - node # The node number in use
          - lease_left_seconds
          - lease_missing # 1 on a member that has no node number
          - clock_lead_seconds # How far the last snowflake ID is ahead of the clock
          - clock_steps_back_total
          - time_left_seconds # Until the 41 time bits run out
          - allocator_connected # 1 on a member whose allocator answers
          - plain_sequences # On a member, the columns that still count on this server alone
        query: |
          SELECT (s->>'worker_running')::boolean::integer AS worker_running,
                 (s->>'in_recovery')::boolean::integer AS in_recovery,
                 (s->>'waiting_for' IS NOT NULL)::integer AS refusing,
                 (s->>'refused')::bigint AS refused_total,
                 coalesce((s->>'reserve_seconds')::float8, 'NaN') AS reserve_seconds,
                 coalesce(NOT (s->'allocator'->>'connected')::boolean OR s->>'waiting_for' IS NOT NULL OR least_silence > 180, false)::integer AS is_alone,
                 coalesce(most_silence, 0) AS member_silence_seconds,
                 coalesce((s->>'node')::float8, 'NaN') AS node,
                 coalesce(extract(epoch FROM (s->>'lease_until')::timestamptz - now())::float8, 'NaN') AS lease_left_seconds,
                 (s->>'mode' = 'member' AND s->>'node' IS NULL)::integer AS lease_missing,
                 (s->>'clock_lead_ms')::float8 / 1000 AS clock_lead_seconds,
                 (s->>'clock_steps_back')::bigint AS clock_steps_back_total,
                 extract(epoch FROM (s->>'time_runs_out')::timestamptz - now())::float8 AS time_left_seconds,
                 coalesce((s->'allocator'->>'connected')::boolean::integer::float8, 'NaN') AS allocator_connected,
                 (SELECT count(*) FROM idgen.columns WHERE generator = 'sequence' AND s->>'mode' = 'member') AS plain_sequences
          FROM idgen_status() s, (
              SELECT min(silence) AS least_silence, max(silence) AS most_silence
              FROM idgen.members, LATERAL (SELECT extract(epoch FROM now() - coalesce(heard_at, joined_at))::float8 AS silence) m
          ) members
      - name: idgen_segment
        help: Each tag that this server has in memory
        labels: [tag]
        values: [max_id, values_left, current_step, grants_total, waits_total]
        allow_zero_rows: true
        query: |
          SELECT tag, coalesce(max_id::float8, 'NaN') AS max_id, values_left, current_step, grants AS grants_total, waits AS waits_total
          FROM idgen.segment_status WHERE grants > 0
      - name: idgen_column
        help: How much of the range of each key column is gone
        labels: [relation, column_name]
        values: [used]
        allow_zero_rows: true
        query: |
          SELECT relation::text, column_name::text, max(used) AS used FROM idgen.columns WHERE used IS NOT NULL GROUP BY 1, 2
