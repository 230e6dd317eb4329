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
