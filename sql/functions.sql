-- The functions that users call. Each symbol is defined in src/api.

CREATE FUNCTION idgen.plan_generator(internal) RETURNS internal
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'plan_generator_wrapper';
COMMENT ON FUNCTION idgen.plan_generator IS 'Internal: lets COPY insert in batches, as it does with nextval';

-- Defined in src/pg/copy.rs, which gives each call the generator's own arguments and result type.
CREATE FUNCTION idgen.call_in_copy(internal) RETURNS void
STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'call_in_copy';
COMMENT ON FUNCTION idgen.call_in_copy IS 'Internal: stands in for a generator in the defaults of a COPY';

CREATE FUNCTION @extschema@.snowflake_next() RETURNS bigint
SUPPORT idgen.plan_generator LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_next_wrapper';
COMMENT ON FUNCTION @extschema@.snowflake_next() IS 'A time-ordered ID: milliseconds, node number and sequence';

CREATE FUNCTION @extschema@.snowflake_time(id bigint) RETURNS timestamptz
STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_time_wrapper';
COMMENT ON FUNCTION @extschema@.snowflake_time(bigint) IS 'The time in a snowflake ID, by this server''s layout';

CREATE FUNCTION @extschema@.snowflake_node(id bigint) RETURNS integer
STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_node_wrapper';
COMMENT ON FUNCTION @extschema@.snowflake_node(bigint) IS 'The node number in a snowflake ID, by this server''s layout';

CREATE FUNCTION @extschema@.snowflake_sequence(id bigint) RETURNS integer
STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_sequence_wrapper';
COMMENT ON FUNCTION @extschema@.snowflake_sequence(bigint)
IS 'The sequence in a snowflake ID, by this server''s layout';

CREATE FUNCTION @extschema@.snowflake_floor(at timestamptz) RETURNS bigint
STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_floor_wrapper';
COMMENT ON FUNCTION @extschema@.snowflake_floor(timestamptz)
IS 'The lowest snowflake ID of an instant, for range scans and partition bounds';

CREATE FUNCTION @extschema@.snowflake_compose(at timestamptz, node integer, sequence integer) RETURNS bigint
STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_compose_wrapper';
COMMENT ON FUNCTION @extschema@.snowflake_compose(timestamptz, integer, integer)
IS 'The snowflake ID with these parts, by this server''s layout, for backfills';

CREATE FUNCTION @extschema@.snowflake_decode(
    id bigint, epoch timestamptz, node_bits integer DEFAULT 10, sequence_bits integer DEFAULT 12,
    OUT ts timestamptz, OUT node integer, OUT sequence integer
) RETURNS record
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_decode_wrapper';
COMMENT ON FUNCTION @extschema@.snowflake_decode(bigint, timestamptz, integer, integer)
IS 'The parts of a snowflake ID, by a given layout';

CREATE FUNCTION idgen.forget_mark() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'forget_mark_wrapper';
COMMENT ON FUNCTION idgen.forget_mark
IS 'A step in recovering from a clock that leapt ahead. Safe only with a new node number';

CREATE FUNCTION idgen.forget_layout() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'forget_layout_wrapper';
COMMENT ON FUNCTION idgen.forget_layout
IS 'Clears the recorded epoch and bit widths. Safe only if the database stores no snowflake ID';

CREATE FUNCTION @extschema@.segment_next(tag text) RETURNS bigint
SUPPORT idgen.plan_generator LANGUAGE c AS 'MODULE_PATHNAME', 'segment_next_wrapper';
COMMENT ON FUNCTION @extschema@.segment_next(text) IS 'The next value of a tag''s counter';

CREATE FUNCTION @extschema@.segment_next(tag text, scope text) RETURNS bigint
SUPPORT idgen.plan_generator LANGUAGE c AS 'MODULE_PATHNAME', 'segment_next_scoped_wrapper';
COMMENT ON FUNCTION @extschema@.segment_next(text, text) IS 'The next value of a scope''s own counter, which its first use makes';

CREATE FUNCTION idgen.scope_advance(tag text, scope text, past bigint) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'scope_advance_wrapper';
COMMENT ON FUNCTION idgen.scope_advance IS 'Makes a scope''s later values exceed a number, and says whether any was skipped';

CREATE FUNCTION idgen.highest_granted(scope idgen.counters, max_step bigint) RETURNS bigint
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'highest_granted_wrapper';
COMMENT ON FUNCTION idgen.highest_granted IS 'Internal: a scope''s value with every skip that it owes, or NULL if it is stale';

CREATE VIEW idgen.scopes AS
SELECT s.tag, substr(c.tag, length(s.tag) + 2) AS scope, idgen.highest_granted(c.counter, s.max_step) AS max_id
FROM idgen.segments s, LATERAL (
    -- Not a member's copies of its allocator's counters.
    SELECT tag, r AS counter FROM idgen.counters r WHERE tag > s.tag || E'\x1f' AND tag < s.tag || ' ' AND tenure <> -2 OFFSET 0
) c;
COMMENT ON VIEW idgen.scopes IS 'Each scope''s highest granted value';

CREATE FUNCTION @extschema@.segment_reserve(tag text, count bigint) RETURNS int8range
SUPPORT idgen.plan_generator LANGUAGE c AS 'MODULE_PATHNAME', 'segment_reserve_wrapper';
COMMENT ON FUNCTION @extschema@.segment_reserve(text, bigint) IS 'Consecutive values of a tag, for an application to hand out';

CREATE FUNCTION @extschema@.segment_create(
    tag text, start bigint DEFAULT NULL, step bigint DEFAULT 1000, max_step bigint DEFAULT 1000000,
    if_not_exists boolean DEFAULT false
) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'segment_create_wrapper';
COMMENT ON FUNCTION @extschema@.segment_create(text, bigint, bigint, bigint, boolean)
IS 'Creates a tag, above the keys of the columns that default to it, and says whether it is new';

CREATE FUNCTION @extschema@.segment_alter(tag text, step bigint DEFAULT NULL, max_step bigint DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'segment_alter_wrapper';
COMMENT ON FUNCTION @extschema@.segment_alter(text, bigint, bigint)
IS 'Changes the sizes of a tag''s blocks; NULL keeps a size';

CREATE FUNCTION @extschema@.segment_advance(tag text, past bigint) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'segment_advance_wrapper';
COMMENT ON FUNCTION @extschema@.segment_advance(text, bigint)
IS 'Makes a tag''s later values exceed a number, and says whether any was skipped';

CREATE FUNCTION @extschema@.segment_drop(tag text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'segment_drop_wrapper';
COMMENT ON FUNCTION @extschema@.segment_drop(text) IS 'Drops a tag';

CREATE FUNCTION @extschema@.base62_encode(value bigint) RETURNS text
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'base62_encode_wrapper';
COMMENT ON FUNCTION @extschema@.base62_encode(bigint) IS 'A non-negative number in the alphabet 0-9A-Za-z';

CREATE FUNCTION @extschema@.base62_encode(value bigint, width integer) RETURNS text
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'base62_encode_wrapper';
COMMENT ON FUNCTION @extschema@.base62_encode(bigint, integer)
IS 'A non-negative number in the alphabet 0-9A-Za-z, padded with zeros';

CREATE FUNCTION @extschema@.base62_decode(code text) RETURNS bigint
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'base62_decode_wrapper';
COMMENT ON FUNCTION @extschema@.base62_decode(text) IS 'The number that base62 text stands for';

CREATE FUNCTION @extschema@.uuid7_next() RETURNS uuid
PARALLEL RESTRICTED SUPPORT idgen.plan_generator LANGUAGE c AS 'MODULE_PATHNAME', 'uuid7_next_wrapper';
COMMENT ON FUNCTION @extschema@.uuid7_next() IS 'A UUID of version 7, increasing on this server';

CREATE FUNCTION @extschema@.uuid7_next(at timestamptz) RETURNS uuid
PARALLEL SAFE SUPPORT idgen.plan_generator LANGUAGE c AS 'MODULE_PATHNAME', 'uuid7_next_at_wrapper';
COMMENT ON FUNCTION @extschema@.uuid7_next(timestamptz) IS 'A random UUID of version 7 with a given time';

CREATE FUNCTION @extschema@.uuid7_floor(at timestamptz) RETURNS uuid
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'uuid7_floor_wrapper';
COMMENT ON FUNCTION @extschema@.uuid7_floor(timestamptz) IS 'The lowest UUID of version 7 of an instant, for range scans and partition bounds';

CREATE FUNCTION @extschema@.uuid7_time(id uuid) RETURNS timestamptz
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'uuid7_time_wrapper';
COMMENT ON FUNCTION @extschema@.uuid7_time(uuid) IS 'The time in a UUID of version 7';

CREATE FUNCTION @extschema@.ulid_next() RETURNS text
PARALLEL RESTRICTED SUPPORT idgen.plan_generator LANGUAGE c AS 'MODULE_PATHNAME', 'ulid_next_wrapper';
COMMENT ON FUNCTION @extschema@.ulid_next() IS 'A ULID, increasing on this server';

CREATE FUNCTION @extschema@.ulid_next(at timestamptz) RETURNS text
PARALLEL SAFE SUPPORT idgen.plan_generator LANGUAGE c AS 'MODULE_PATHNAME', 'ulid_next_at_wrapper';
COMMENT ON FUNCTION @extschema@.ulid_next(timestamptz) IS 'A random ULID with a given time';

CREATE FUNCTION @extschema@.ulid_floor(at timestamptz) RETURNS text
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'ulid_floor_wrapper';
COMMENT ON FUNCTION @extschema@.ulid_floor(timestamptz) IS 'The lowest ULID of an instant, for range scans and partition bounds';

CREATE FUNCTION @extschema@.ulid_time(id text) RETURNS timestamptz
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'ulid_time_wrapper';
COMMENT ON FUNCTION @extschema@.ulid_time(text) IS 'The time in a ULID';

CREATE FUNCTION @extschema@.ulid_to_uuid(id text) RETURNS uuid
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'ulid_to_uuid_wrapper';
COMMENT ON FUNCTION @extschema@.ulid_to_uuid(text) IS 'The 128 bits of a ULID as a uuid';

CREATE FUNCTION @extschema@.ulid_from_uuid(id uuid) RETURNS text
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'ulid_from_uuid_wrapper';
COMMENT ON FUNCTION @extschema@.ulid_from_uuid(uuid) IS 'The 128 bits of a uuid as a ULID';

CREATE FUNCTION @extschema@.opaque_create(
    name text, width integer DEFAULT 11, secret bytea DEFAULT NULL, if_not_exists boolean DEFAULT false
) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'opaque_create_wrapper';
COMMENT ON FUNCTION @extschema@.opaque_create(text, integer, bytea, boolean)
IS 'Creates a key for opaque codes, by default with a random secret, and says whether it is new';

CREATE FUNCTION @extschema@.opaque_encode(name text, id bigint) RETURNS text
STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'opaque_encode_wrapper';
COMMENT ON FUNCTION @extschema@.opaque_encode(text, bigint)
IS 'A fixed-width code for an ID that reveals neither order nor volume';

CREATE FUNCTION @extschema@.opaque_decode(name text, code text) RETURNS bigint
STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'opaque_decode_wrapper';
COMMENT ON FUNCTION @extschema@.opaque_decode(text, text) IS 'The ID behind an opaque code';

CREATE FUNCTION @extschema@.idgen_status() RETURNS jsonb
LANGUAGE c AS 'MODULE_PATHNAME', 'idgen_status_wrapper';
COMMENT ON FUNCTION @extschema@.idgen_status() IS 'The state of this server''s node number, clock and allocator';

CREATE FUNCTION idgen.tags_json() RETURNS json
LANGUAGE c AS 'MODULE_PATHNAME', 'tags_json_wrapper';
COMMENT ON FUNCTION idgen.tags_json IS 'Internal: the source of idgen.segment_status';

CREATE VIEW idgen.segment_status AS
SELECT * FROM json_to_recordset(idgen.tags_json()) AS t (
    tag text, max_id bigint, step bigint, max_step bigint,
    values_left bigint, current_step bigint, grants bigint, waits bigint
);
COMMENT ON VIEW idgen.segment_status IS 'Each tag''s highest granted value, and its state in memory';
