-- The install script of idgen 0.1.0, as released. It never changes: see docs/architecture.md.

-- What idgen stores. No row is seeded here: seeded rows break restores and logical replication.

-- Otherwise whoever can create in the target schema could plant a function for this script to call.
SET LOCAL search_path = pg_catalog, pg_temp;

DO $$
BEGIN
    IF '@extschema@' <> 'idgen' THEN
        CREATE SCHEMA idgen;
    ELSIF NOT (SELECT rolsuper FROM pg_namespace n JOIN pg_roles r ON r.oid = nspowner WHERE nspname = 'idgen') THEN
        RAISE insufficient_privilege USING MESSAGE = 'schema "idgen" must belong to a superuser',
            HINT = 'Its owner could replace the counters. Install the extension in another schema.';
    END IF;
END $$;
COMMENT ON SCHEMA idgen IS 'Catalog, counters and internal functions of the idgen extension';

CREATE FUNCTION idgen.counter_name(tag text) RETURNS name STABLE STRICT
RETURN 'counter_' || left(encode(sha256(convert_to(tag, 'UTF8')), 'hex'), 32);
COMMENT ON FUNCTION idgen.counter_name IS 'Internal: the name of a tag''s counter, the same in every database';

CREATE FUNCTION idgen.fold(tag text) RETURNS text STABLE STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF getdatabaseencoding() = 'UTF8' THEN
        tag := translate(normalize(tag, NFKC), chr(65279) || chr(8203), '');
    END IF;
    RETURN lower(btrim(tag, E' \t\r\n'));
END $$;
COMMENT ON FUNCTION idgen.fold IS 'Internal: a tag without the differences that are hard to see, for hints';

CREATE TABLE idgen.segments (
    tag      text COLLATE "C" PRIMARY KEY CHECK (octet_length(convert_to(tag, 'UTF8')) BETWEEN 1 AND 255),
    counter  name NOT NULL CHECK (counter = idgen.counter_name(tag)),
    step     bigint NOT NULL CHECK (step >= 1),
    max_step bigint NOT NULL CHECK (max_step BETWEEN step AND 1000000000)
);
COMMENT ON TABLE idgen.segments IS 'One row a tag. The sequence that it names holds the highest value granted';

CREATE TABLE idgen.floors (
    tag     text COLLATE "C" PRIMARY KEY CHECK (octet_length(convert_to(tag, 'UTF8')) <= 255),
    floor   bigint NOT NULL DEFAULT 0,
    shared  boolean NOT NULL DEFAULT false,
    changed xid8 NOT NULL DEFAULT pg_current_xact_id()
);
CREATE INDEX floors_changed ON idgen.floors (changed);
COMMENT ON TABLE idgen.floors
IS 'The value that each advanced or dropped tag must stay above. The row of a tag that was shared with a member outlives it';

CREATE TABLE idgen.nodes (
    node        integer PRIMARY KEY CHECK (node >= 0),
    name        text NOT NULL,
    holder      uuid UNIQUE,
    pinned      boolean NOT NULL,
    lease_from  timestamptz NOT NULL,
    lease_until timestamptz NOT NULL CHECK (lease_until >= lease_from),
    renewed_at  timestamptz NOT NULL,
    CHECK (isfinite(lease_from) AND isfinite(lease_until) AND isfinite(renewed_at))
);
COMMENT ON TABLE idgen.nodes IS 'The latest lease of each node number';

CREATE TABLE idgen.registry (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    history    text NOT NULL,
    lost_until timestamptz NOT NULL DEFAULT 'epoch' CHECK (isfinite(lost_until))
);
COMMENT ON TABLE idgen.registry
IS 'The server and timeline that idgen.nodes was last written on, which reveals a failover';

CREATE TABLE idgen.keys (
    name   text COLLATE "C" PRIMARY KEY,
    width  integer NOT NULL,
    secret bytea NOT NULL
);
COMMENT ON TABLE idgen.keys IS 'The secrets behind opaque codes';

CREATE SEQUENCE idgen.layout MINVALUE 0;
COMMENT ON SEQUENCE idgen.layout IS 'The epoch and bit widths of the snowflake IDs in this database';

CREATE SEQUENCE idgen.mark MINVALUE 0;
COMMENT ON SEQUENCE idgen.mark IS 'A time ahead of every snowflake ID issued in this database';

-- A counter is no member of the extension, so that pg_dump carries it. OWNED BY drops it with the catalog.
CREATE FUNCTION idgen.attach_counter(counter text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
BEGIN
    EXECUTE format($sql$
        CREATE SEQUENCE IF NOT EXISTS idgen.%1$I MINVALUE 0;
        ALTER SEQUENCE idgen.%1$I OWNER TO %2$s;
        ALTER SEQUENCE idgen.%1$I OWNED BY idgen.segments.counter;
        SELECT idgen.revoke_all('pg_class'::regclass, 'idgen.%1$I'::regclass);
        GRANT SELECT ON SEQUENCE idgen.%1$I TO pg_database_owner;
        COMMENT ON SEQUENCE idgen.%1$I IS 'The highest value granted for a tag in idgen.segments'
    $sql$, counter, (SELECT relowner::regrole FROM pg_class WHERE oid = 'idgen.segments'::regclass));
END $$;
COMMENT ON FUNCTION idgen.attach_counter IS 'Internal: creates a counter, or ties a restored one to the catalog';

CREATE FUNCTION idgen.drop_counter(counter text) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('DROP SEQUENCE idgen.%I', counter);
END $$;
COMMENT ON FUNCTION idgen.drop_counter IS 'Internal: drops a counter';

CREATE FUNCTION idgen.revoke_all(catalog oid, object oid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT DISTINCT format('REVOKE ALL ON %s FROM %s CASCADE', name, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM (
            SELECT tableoid, oid, oid::regclass::text, relowner, relacl FROM pg_class
            UNION ALL SELECT tableoid, oid, 'ROUTINE ' || oid::regprocedure, proowner, proacl FROM pg_proc
            UNION ALL SELECT tableoid, oid, 'SCHEMA ' || oid::regnamespace, nspowner, nspacl FROM pg_namespace
        ) o (classid, objid, name, owner, acl), aclexplode(acl)
        WHERE classid = catalog AND objid = object AND grantee <> owner
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
COMMENT ON FUNCTION idgen.revoke_all IS 'Internal: takes back whatever default privileges granted on an object';

CREATE FUNCTION idgen.is_own_write() RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'is_own_write_wrapper';
COMMENT ON FUNCTION idgen.is_own_write IS 'Internal: whether idgen itself is running the current statement';

CREATE FUNCTION idgen.refuse_edit() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE feature_not_supported USING
        MESSAGE = format('cannot %s idgen.%I directly', lower(TG_OP), TG_TABLE_NAME), HINT = TG_ARGV[0];
END $$;
COMMENT ON FUNCTION idgen.refuse_edit IS 'Internal: refuses manual changes to the catalog';

-- Inserts are let through, for restores. The counter grants nothing until it is set too.
CREATE FUNCTION idgen.restore_tag() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idgen.attach_counter(NEW.counter);
    RETURN NULL;
END $$;
COMMENT ON FUNCTION idgen.restore_tag IS 'Internal: gives a restored tag its counter';

CREATE TRIGGER restore_tag AFTER INSERT ON idgen.segments
FOR EACH ROW WHEN (NOT idgen.is_own_write()) EXECUTE FUNCTION idgen.restore_tag();

DO $$
DECLARE
    relation text;
    hint text;
BEGIN
    FOR relation, hint IN VALUES
        ('idgen.segments', 'Use segment_alter(), segment_advance() or segment_drop().'),
        ('idgen.floors', 'It keeps recreated tags above the IDs that members hold.'),
        ('idgen.nodes', 'A lease ends by itself. Use idgen.unpin() to free a pinned number.'),
        ('idgen.registry', 'idgen maintains it.'),
        ('idgen.keys', 'Stored codes must decode for ever. Create a key with another name.'),
        ('idgen.layout', NULL),
        ('idgen.mark', NULL)
    LOOP
        PERFORM pg_extension_config_dump(relation::regclass, '');
        CONTINUE WHEN hint IS NULL;
        EXECUTE format('CREATE TRIGGER refuse_edit BEFORE UPDATE OR DELETE OR TRUNCATE ON %s
            FOR EACH STATEMENT WHEN (NOT idgen.is_own_write()) EXECUTE FUNCTION idgen.refuse_edit(%L)', relation, hint);
    END LOOP;
END $$;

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

CREATE FUNCTION @extschema@.segment_next(tag text) RETURNS bigint
SUPPORT idgen.plan_generator LANGUAGE c AS 'MODULE_PATHNAME', 'segment_next_wrapper';
COMMENT ON FUNCTION @extschema@.segment_next(text) IS 'The next value of a tag''s counter';

CREATE FUNCTION @extschema@.segment_create(
    tag text, start bigint DEFAULT 1, step bigint DEFAULT 1000, max_step bigint DEFAULT 1000000,
    if_not_exists boolean DEFAULT false
) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'segment_create_wrapper';
COMMENT ON FUNCTION @extschema@.segment_create(text, bigint, bigint, bigint, boolean)
IS 'Creates a tag, and says whether it is new';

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

CREATE FUNCTION @extschema@.uuid7_time(id uuid) RETURNS timestamptz
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'uuid7_time_wrapper';
COMMENT ON FUNCTION @extschema@.uuid7_time(uuid) IS 'The time in a UUID of version 7';

CREATE FUNCTION @extschema@.ulid_next() RETURNS text
PARALLEL RESTRICTED SUPPORT idgen.plan_generator LANGUAGE c AS 'MODULE_PATHNAME', 'ulid_next_wrapper';
COMMENT ON FUNCTION @extschema@.ulid_next() IS 'A ULID, increasing on this server';

CREATE FUNCTION @extschema@.ulid_time(id text) RETURNS timestamptz
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'ulid_time_wrapper';
COMMENT ON FUNCTION @extschema@.ulid_time(text) IS 'The time in a ULID';

CREATE FUNCTION @extschema@.ulid_to_uuid(id text) RETURNS uuid
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'ulid_to_uuid_wrapper';
COMMENT ON FUNCTION @extschema@.ulid_to_uuid(text) IS 'The 128 bits of a ULID as a uuid';

CREATE FUNCTION @extschema@.ulid_from_uuid(id uuid) RETURNS text
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'ulid_from_uuid_wrapper';
COMMENT ON FUNCTION @extschema@.ulid_from_uuid(uuid) IS 'The 128 bits of a uuid as a ULID';

CREATE FUNCTION @extschema@.opaque_create(name text, width integer DEFAULT 11, secret bytea DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'opaque_create_wrapper';
COMMENT ON FUNCTION @extschema@.opaque_create(text, integer, bytea)
IS 'Creates a key for opaque codes, by default with a random secret';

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

-- What makes a database an allocator.

CREATE FUNCTION idgen.serve(protocol integer, request bytea) RETURNS bytea
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'serve_wrapper';
COMMENT ON FUNCTION idgen.serve
IS 'Answers one request of a member. EXECUTE on it is the one right that a member''s role needs';

CREATE FUNCTION idgen.confirm() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'confirm_wrapper';
COMMENT ON FUNCTION idgen.confirm IS 'Internal: waits until this session''s commits are durable';

-- Requests and replies are JSON in hex, joined by commas. This signature is how members of every
-- release learn of a protocol mismatch, so it never changes. It keeps no session state, and runs
-- with the caller's own rights.
CREATE PROCEDURE idgen.exchange(protocol integer, requests text, INOUT replies text) LANGUAGE plpgsql AS $$
DECLARE
    request pg_catalog.text;
    reply pg_catalog.bytea;
    hint pg_catalog.text;
BEGIN
    -- A SET clause would forbid COMMIT, so each transaction fixes its own search_path.
    SET LOCAL search_path = pg_catalog, pg_temp;
    FOREACH request IN ARRAY string_to_array(requests, ',') LOOP
        -- A transaction each, and hardly a wait for locks, so that one request holds up no other.
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SET LOCAL search_path = pg_catalog, pg_temp;
        SET LOCAL lock_timeout = '20ms';
        SET LOCAL synchronous_commit = off;
        BEGIN
            reply := idgen.serve(protocol, decode(request, 'hex'));
        EXCEPTION WHEN OTHERS THEN
            GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
            IF SQLSTATE = '42501' THEN
                hint := format('At the allocator, run GRANT EXECUTE ON FUNCTION idgen.serve TO %I;', current_user);
            END IF;
            reply := convert_to(json_build_object('failed',
                json_build_object('sqlstate', SQLSTATE, 'message', SQLERRM, 'hint', nullif(hint, '')))::text, 'UTF8');
        END;
        replies := concat_ws(',', replies, encode(reply, 'hex'));
    END LOOP;
    COMMIT;
    -- One flush covers the batch, and no reply leaves before it.
    PERFORM idgen.confirm();
END $$;
COMMENT ON PROCEDURE idgen.exchange IS 'Internal: answers a batch of a member''s requests, durably';

CREATE FUNCTION idgen.unpin(node integer) RETURNS boolean STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'unpin_wrapper';
COMMENT ON FUNCTION idgen.unpin IS 'Lets a pinned node number that is no longer used be leased again';

CREATE FUNCTION idgen.to_unix(at timestamptz) RETURNS bigint STABLE STRICT
RETURN (extract(epoch FROM at) * 1000)::bigint;
COMMENT ON FUNCTION idgen.to_unix IS 'Internal: a timestamp as Unix milliseconds';

CREATE FUNCTION idgen.from_unix(milliseconds bigint) RETURNS timestamptz STABLE STRICT
RETURN timestamptz 'epoch' + milliseconds * interval '1 millisecond';
COMMENT ON FUNCTION idgen.from_unix IS 'Internal: Unix milliseconds as a timestamp';

CREATE FUNCTION idgen.entry(n idgen.nodes) RETURNS json STABLE
RETURN json_build_object('node', n.node, 'name', n.name, 'holder', n.holder, 'pinned', n.pinned,
    'from', idgen.to_unix(n.lease_from), 'until', idgen.to_unix(n.lease_until), 'renewed', idgen.to_unix(n.renewed_at));
COMMENT ON FUNCTION idgen.entry IS 'Internal: a row of idgen.nodes as the lease logic reads it';

-- Moves an existing column to a generator. Everything here runs with the caller's rights.
-- Calls into the extension's schema match its signatures exactly, so no overload can capture them.

CREATE FUNCTION idgen.describe_tag(tag text) RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'describe_tag_wrapper';
COMMENT ON FUNCTION idgen.describe_tag IS 'A tag''s steps and highest granted value; on a member, from the allocator';

CREATE FUNCTION idgen.snowflake_advance(past bigint) RETURNS boolean
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_advance_wrapper';
COMMENT ON FUNCTION idgen.snowflake_advance
IS 'Makes this server''s later snowflake IDs exceed a number, and says whether they had to move';

CREATE FUNCTION idgen.snowflake_reach(lead_ms bigint) RETURNS bigint
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_reach_wrapper';
COMMENT ON FUNCTION idgen.snowflake_reach
IS 'Internal: the highest key that snowflake IDs can pass while staying this near the clock';

-- Returns whether snowflake IDs had to move to get past the key.
CREATE FUNCTION idgen.pass_with_snowflake(key bigint, lead interval, place text, is_pgedge boolean DEFAULT false)
RETURNS boolean STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET DateStyle = 'ISO' AS $$
DECLARE
    now_id bigint := @extschema@.snowflake_floor(clock_timestamp());
    -- A key that lies n milliseconds ahead is passed by an epoch that is n milliseconds earlier.
    epoch timestamptz;
BEGIN
    IF key <= idgen.snowflake_reach((extract(epoch FROM lead) * 1000)::bigint) THEN
        RETURN idgen.snowflake_advance(key);
    END IF;
    epoch := CASE WHEN is_pgedge THEN '2023-01-01'
        ELSE date_trunc('day', @extschema@.snowflake_time(0::bigint) - (@extschema@.snowflake_time(key) - @extschema@.snowflake_time(now_id))) END;
    RAISE numeric_value_out_of_range USING
        MESSAGE = format('%s holds the key %s, which snowflake IDs will not reach until %s', place, key, @extschema@.snowflake_time(key)),
        HINT = CASE WHEN epoch >= 'epoch' AND epoch < @extschema@.snowflake_time(0::bigint)
            THEN format('If no snowflake ID has been issued here yet, run ALTER SYSTEM SET idgen.epoch = %L; and restart the server. Otherwise use a segment.', epoch::date)
            ELSE 'Use a segment instead.' END;
END $$;
COMMENT ON FUNCTION idgen.pass_with_snowflake
IS 'Internal: raises snowflake IDs above a stored key, or says what would';

CREATE FUNCTION idgen.base_type(type regtype) RETURNS regtype STABLE STRICT
BEGIN ATOMIC
    WITH RECURSIVE chain (oid, base) AS (
        SELECT oid, typbasetype FROM pg_type WHERE oid = type
        UNION ALL SELECT t.oid, t.typbasetype FROM pg_type t JOIN chain ON t.oid = chain.base
    )
    SELECT oid::regtype FROM chain WHERE base = 0;
END;
COMMENT ON FUNCTION idgen.base_type IS 'Internal: the type under any domains';

-- The column itself, and every column that foreign keys make hold its values.
CREATE FUNCTION idgen.key_columns(relation regclass, key_column name)
RETURNS TABLE (table_id regclass, column_name name, type regtype) STABLE STRICT
BEGIN ATOMIC
    WITH RECURSIVE linked (relid, name) AS (
        SELECT relation::oid, key_column COLLATE "C"
        UNION
        SELECT next.* FROM linked JOIN pg_attribute a ON (attrelid, attname) = (relid, name), LATERAL (
            SELECT conrelid, f.attname FROM pg_constraint
            JOIN pg_attribute f ON (f.attrelid, f.attnum) = (conrelid, conkey[array_position(confkey, a.attnum)])
            WHERE contype = 'f' AND confrelid = relid
            UNION ALL SELECT inhrelid, name FROM pg_inherits WHERE inhparent = relid
            UNION ALL SELECT inhparent, name FROM pg_inherits WHERE inhrelid = relid
        ) next
    )
    SELECT attrelid::regclass, attname, idgen.base_type(atttypid)
    FROM linked JOIN pg_attribute ON (attrelid, attname) = (relid, name)
    -- A type can be changed only where the column is first declared.
    WHERE attinhcount = 0;
END;
COMMENT ON FUNCTION idgen.key_columns IS 'Internal: a key column and the columns that reference it';

-- The sequences behind a column's default or identity, in the table and in all that inherit from it.
CREATE FUNCTION idgen.old_sequences(relation regclass, key_column name) RETURNS SETOF regclass STABLE STRICT
BEGIN ATOMIC
    WITH RECURSIVE family (relid) AS (
        SELECT relation::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = relid
    ), columns AS (
        SELECT attrelid, attnum FROM pg_attribute JOIN family ON attrelid = relid WHERE attname = key_column
    )
    SELECT oid::regclass FROM pg_class WHERE relkind = 'S' AND oid IN (
        SELECT objid FROM pg_depend JOIN columns ON (refobjid, refobjsubid) = (attrelid, attnum)
        WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass
        UNION
        SELECT refobjid FROM pg_depend JOIN pg_attrdef d ON objid = d.oid JOIN columns ON (adrelid, adnum) = (attrelid, attnum)
        WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass
    );
END;
COMMENT ON FUNCTION idgen.old_sequences IS 'Internal: the sequences that have fed a column';

-- Creates or advances a tag. An integer column gets small blocks, since a restart abandons two
-- of them and a failover skips idgen.failover_skip.
CREATE FUNCTION idgen.pass_with_segment(tag text, key bigint, widen text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    narrow_step CONSTANT bigint := 10000;
    existing jsonb;
BEGIN
    PERFORM @extschema@.segment_create(tag, 1::bigint, 1000::bigint, CASE WHEN widen IS NULL THEN 1000000 ELSE narrow_step END, true);
    IF widen IS NOT NULL THEN
        existing := idgen.describe_tag(tag);
        IF greatest(key, (existing->>'max_id')::bigint) > 2147483647 - 100 * narrow_step THEN
            RAISE numeric_value_out_of_range USING
                MESSAGE = format('tag "%s" would start too near the end of type integer', tag), HINT = 'First run: ' || widen;
        ELSIF (existing->>'max_step')::bigint > narrow_step THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('max_step %s of tag "%s" would use up type integer too fast', existing->>'max_step', tag),
                HINT = format('First run SELECT segment_alter(%L, %s, %s); or else: %s',
                    tag, least((existing->>'step')::bigint, narrow_step), narrow_step, widen);
        END IF;
    END IF;
    PERFORM @extschema@.segment_advance(tag, key);
END $$;
COMMENT ON FUNCTION idgen.pass_with_segment IS 'Internal: makes sure that a tag exists and is above a stored key';

CREATE FUNCTION @extschema@.idgen_adopt(relation regclass, column_name name, generator text, tag text DEFAULT NULL) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    kind text := lower(btrim(generator));
    place text := format('column "%s" of %s', column_name, relation);
    target record;
    widen text;
    has_smallint boolean;
    highest bigint;
    sequence regclass;
    rival text;
    new_default text;
BEGIN
    IF relation IS NULL OR column_name IS NULL OR generator IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'relation, column_name and generator must not be null';
    ELSIF kind NOT IN ('snowflake', 'segment') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('unknown generator "%s"', left(generator, 64)), HINT = 'Use ''snowflake'' or ''segment''.';
    ELSIF kind = 'snowflake' AND tag IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('generator "snowflake" takes no tag, but "%s" was given', left(tag, 64));
    ELSIF (SELECT relkind NOT IN ('r', 'p') FROM pg_class WHERE oid = relation) THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table', relation);
    ELSIF current_setting('transaction_isolation') NOT LIKE 'read %' THEN
        RAISE invalid_transaction_state USING
            MESSAGE = format('idgen_adopt() cannot see the latest keys under %s', current_setting('transaction_isolation')),
            HINT = 'Call it after BEGIN ISOLATION LEVEL READ COMMITTED.';
    END IF;

    -- Waits for writers, so that the highest key stays the highest until the new default is in place.
    EXECUTE format('LOCK TABLE %s IN ACCESS EXCLUSIVE MODE', relation);
    SELECT a.*, idgen.base_type(atttypid) AS type, pg_get_expr(adbin, adrelid) AS old_default INTO target
    FROM pg_attribute a LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = relation AND attname = column_name AND attnum > 0;
    IF NOT FOUND THEN
        RAISE undefined_column USING MESSAGE = format('%s does not exist', place),
            HINT = format('Names are compared exactly, without quotes. Its columns are: %s.', (
                SELECT string_agg(attname, ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped));
    ELSIF target.attinhcount > 0 THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is inherited', place),
            HINT = format('Adopt %s, which covers it.', (SELECT min(inhparent)::regclass FROM pg_inherits WHERE inhrelid = relation));
    ELSIF target.attgenerated <> '' OR target.type NOT IN ('smallint'::regtype, 'integer'::regtype, 'bigint'::regtype) THEN
        RAISE datatype_mismatch USING MESSAGE = format('%s is not a plain integer column', place);
    END IF;

    SELECT string_agg(format('ALTER TABLE %s ALTER COLUMN %I TYPE bigint;', k.table_id, k.column_name), ' '
                      ORDER BY k.table_id <> relation, k.table_id::text, k.column_name),
           bool_or(k.type = 'smallint'::regtype)
    INTO widen, has_smallint
    FROM idgen.key_columns(relation, column_name) k WHERE k.type IN ('smallint'::regtype, 'integer'::regtype);
    IF widen IS NOT NULL AND (kind = 'snowflake' OR has_smallint) THEN
        RAISE datatype_mismatch USING
            MESSAGE = format('%s, or a column that references it, is too narrow for generator "%s"', place, kind),
            HINT = 'These statements rewrite the tables, and then it will work: ' || widen;
    END IF;

    EXECUTE format('SELECT greatest(max(%I)::bigint, 0) FROM %s', column_name, relation) INTO highest;
    FOR sequence IN SELECT idgen.old_sequences(relation, column_name) LOOP
        EXECUTE format('SELECT greatest($1, last_value - (NOT is_called)::integer) FROM %s', sequence) INTO highest USING highest;
    END LOOP;

    IF tag IS NULL THEN
        tag := (SELECT relname FROM pg_class WHERE oid = relation);
        SELECT format('column "%s" of %s', g.column_name, g.relation) INTO rival FROM idgen.generated_columns() g
        WHERE kind = 'segment' AND tag = ANY (g.literals) AND (g.relation, g.column_name) <> (idgen_adopt.relation, idgen_adopt.column_name);
        IF FOUND THEN
            RAISE duplicate_object USING MESSAGE = format('tag "%s" is already used by %s', tag, rival),
                HINT = 'Pass a tag: another one, or this one to share it.';
        END IF;
    END IF;

    -- The table is altered first: a failure there must not leave a generator advanced.
    new_default := CASE kind WHEN 'segment' THEN format('segment_next(%L)', tag) ELSE 'snowflake_next()' END;
    IF target.attidentity <> '' THEN
        EXECUTE format('ALTER TABLE %s ALTER COLUMN %I DROP IDENTITY', relation, column_name);
    END IF;
    EXECUTE format('ALTER TABLE %s ALTER COLUMN %I SET DEFAULT %s.%s', relation, column_name, $schema$@extschema@$schema$, new_default);
    IF kind = 'segment' THEN
        PERFORM idgen.pass_with_segment(tag, highest, widen);
    ELSE
        PERFORM idgen.pass_with_snowflake(highest, '1 minute', place, coalesce(target.old_default LIKE 'snowflake.nextval(%', false));
    END IF;
    RETURN new_default;
END $$;
COMMENT ON FUNCTION @extschema@.idgen_adopt(regclass, name, text, text)
IS 'Moves a column to a generator, starting above its keys and its old sequence, and returns the new default';

-- Raises generators above stored keys. Everything here runs with the caller's rights.

-- The columns whose default calls a generator. The shape is the default without its casts,
-- parentheses and schema, and with ? for each literal.
CREATE FUNCTION idgen.generated_columns()
RETURNS TABLE (relation regclass, column_name name, type regtype, shape text, literals text[])
STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    WITH columns AS MATERIALIZED (
        SELECT attrelid, attname, atttypid, pg_get_expr(coalesce(adbin, typdefaultbin), attrelid) AS expression
        FROM pg_attribute
        JOIN pg_class c ON c.oid = attrelid AND relkind IN ('r', 'p', 'f') AND NOT pg_is_other_temp_schema(relnamespace)
        JOIN pg_type t ON t.oid = atttypid
        LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attnum > 0 AND coalesce(adbin, typdefaultbin) IS NOT NULL
    )
    SELECT attrelid::regclass, attname, idgen.base_type(atttypid),
           regexp_replace(replace(bare, prefix, ''), '::[a-z ]+(\(\d+(,\d+)?\))?|[() ]', '', 'g'),
           ARRAY(SELECT replace(m[1], '''''', '''') FROM regexp_matches(expression, literal, 'g') m)
    FROM columns c,
         (VALUES ($re$'((?:[^']|'')*)'$re$, $schema$@extschema@.$schema$)) v (literal, prefix),
         regexp_replace(expression, literal, '?', 'g') bare
    WHERE (strpos(bare, prefix || 'snowflake_next(') > 0 OR strpos(bare, prefix || 'segment_next(') > 0)
      -- A parent with the same default is read with all its children.
      AND (attrelid, attname, expression) NOT IN (
          SELECT inhrelid, attname, expression FROM columns JOIN pg_inherits ON inhparent = attrelid
      )
$$;
COMMENT ON FUNCTION idgen.generated_columns IS 'Internal: the columns that default to a generator';

-- NULL for text that the default cannot have made, such as a slug that someone chose.
CREATE FUNCTION idgen.stored_number(stored text, encoder text, key_name text) RETURNS bigint
STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE encoder
        WHEN 'base62_encode' THEN @extschema@.base62_decode(stored)
        WHEN 'opaque_encode?,' THEN @extschema@.opaque_decode(key_name, stored)
        ELSE stored::numeric::bigint END;
EXCEPTION WHEN data_exception THEN
    RETURN NULL;
END $$;
COMMENT ON FUNCTION idgen.stored_number IS 'Internal: the generated number behind a stored key';

CREATE FUNCTION @extschema@.idgen_resync()
RETURNS TABLE (relation regclass, column_name name, generator text, tag text, highest_key bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    found_column record;
    parts text[];
    place text;
    created boolean;
    room numeric;
BEGIN
    -- Snowflakes go last, since only they can refuse.
    FOR found_column IN SELECT * FROM idgen.generated_columns() g ORDER BY shape LIKE '%snowflake%', g.relation::text, g.column_name LOOP
        relation := found_column.relation;
        column_name := found_column.column_name;
        place := format('column "%s" of %s', column_name, relation);
        parts := regexp_match(found_column.shape, '^(base62_encode|opaque_encode[?],)?(?:(snowflake)_next|(segment)_next[?])(,[0-9]+)?$');
        -- Casting a type of someone else's making would run their code.
        IF parts IS NULL OR (SELECT typnamespace FROM pg_type WHERE oid = found_column.type) <> 'pg_catalog'::regnamespace THEN
            RAISE WARNING USING MESSAGE = format('cannot tell which number is in each key of %s, so it is left out', place),
                HINT = 'Find the highest yourself, and pass it to segment_advance() or idgen.snowflake_advance().';
            CONTINUE;
        END IF;
        generator := coalesce(parts[2], parts[3]);
        tag := CASE generator WHEN 'segment' THEN found_column.literals[cardinality(found_column.literals)] END;

        IF parts[1] IS NULL AND found_column.type IN ('smallint'::regtype, 'integer'::regtype, 'bigint'::regtype) THEN
            EXECUTE format('SELECT max(%I) FROM %s', column_name, relation) INTO highest_key;
        ELSE
            EXECUTE format('SELECT max(idgen.stored_number(%1$I::text, $1, $2)) FROM %2$s WHERE $3 IS NULL OR length(%1$I::text) = $3', column_name, relation)
            INTO highest_key USING parts[1], found_column.literals[1], substr(parts[4], 2)::integer;
        END IF;
        -- Advancing cannot be undone, and a code that the key did not make decodes to a random number.
        room := 2::numeric ^ 63;
        IF parts[1] = 'opaque_encode?,' THEN
            room := least(room, 62::numeric ^ length(@extschema@.opaque_encode(found_column.literals[1], 0::bigint)));
        END IF;
        IF generator = 'segment' AND highest_key > room / 2 THEN
            RAISE numeric_value_out_of_range USING
                MESSAGE = format('%s holds a key that stands for %s, which would use up most of tag "%s"', place, highest_key, tag),
                HINT = 'The tag probably did not make it. Find the highest real ID, and pass it to segment_advance().';
        END IF;

        IF generator = 'segment' THEN
            created := @extschema@.segment_create(tag, 1::bigint, 1000::bigint,
                CASE found_column.type WHEN 'integer'::regtype THEN 10000 ELSE 1000000 END::bigint, true);
            CONTINUE WHEN NOT (@extschema@.segment_advance(tag, coalesce(highest_key, 0)) OR created);
        ELSE
            CONTINUE WHEN idgen.pass_with_snowflake(highest_key, '1 day', place) IS NOT TRUE;
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;
COMMENT ON FUNCTION @extschema@.idgen_resync()
IS 'Raises every generator above the keys in the columns that default to it, and returns what it changed';

-- Who may use what. Everything is first taken back, so ALTER DEFAULT PRIVILEGES can neither hand
-- out the keys nor keep a role that may insert from the generators.

DO $$
DECLARE
    member record;
BEGIN
    FOR member IN
        SELECT classid, objid FROM pg_depend JOIN pg_extension e ON refobjid = e.oid
        WHERE refclassid = 'pg_extension'::regclass AND extname = 'idgen' AND deptype = 'e'
    LOOP
        PERFORM idgen.revoke_all(member.classid, member.objid);
        IF member.classid = 'pg_proc'::regclass THEN
            EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', member.objid::regprocedure);
        END IF;
    END LOOP;
END $$;

GRANT USAGE ON SCHEMA idgen TO PUBLIC;

REVOKE ALL ON FUNCTION
    @extschema@.segment_create(text, bigint, bigint, bigint, boolean),
    @extschema@.segment_alter(text, bigint, bigint),
    @extschema@.segment_advance(text, bigint),
    @extschema@.segment_drop(text),
    @extschema@.opaque_create(text, integer, bytea),
    @extschema@.opaque_encode(text, bigint),
    @extschema@.opaque_decode(text, text),
    @extschema@.idgen_adopt(regclass, name, text, text),
    @extschema@.idgen_resync(),
    @extschema@.idgen_status(),
    idgen.describe_tag, idgen.snowflake_advance, idgen.forget_mark, idgen.serve, idgen.unpin,
    idgen.tags_json, idgen.attach_counter, idgen.drop_counter, idgen.revoke_all, idgen.restore_tag
FROM PUBLIC;

GRANT EXECUTE ON FUNCTION @extschema@.idgen_status(), idgen.tags_json TO pg_monitor, pg_database_owner;
GRANT SELECT ON idgen.segment_status, idgen.segments, idgen.nodes TO pg_monitor, pg_database_owner;

-- The rest of what a database's owner needs to dump it.
GRANT SELECT ON idgen.floors, idgen.registry, idgen.keys, idgen.layout, idgen.mark TO pg_database_owner;
