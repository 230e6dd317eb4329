-- What exceptions.rs asks of the plain database. Nothing here draws, or holds a lock past its savepoint.
CREATE SCHEMA judge;
GRANT USAGE ON SCHEMA judge TO PUBLIC;

CREATE FUNCTION judge.columns_of(sequence regclass) RETURNS TABLE (relation oid, number integer) LANGUAGE sql AS $$
    SELECT refobjid, refobjsubid FROM pg_depend WHERE objid = sequence AND refobjsubid > 0
    UNION SELECT adrelid, adnum FROM pg_attrdef JOIN pg_depend ON objid = oid WHERE refobjid = sequence
    UNION SELECT attrelid, attnum FROM pg_attribute JOIN pg_depend ON objid = atttypid WHERE refobjid = sequence
    UNION SELECT adrelid, adnum FROM pg_attrdef WHERE pg_get_expr(adbin, 0) LIKE format('%%''%s''::text%%', sequence)
$$;

-- 0 if there is none. The rows of the tables in `emptied` do not count.
CREATE FUNCTION judge.highest_key(sequence regclass, emptied oid[] DEFAULT '{}') RETURNS numeric
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    query text;
    key numeric;
    highest numeric := 0;
BEGIN
    FOR query IN
        SELECT format('SELECT max(substring(%I::text FROM ''-?\d+'')::numeric) FROM %s %s', attname, relation::regclass,
                      CASE WHEN relkind <> 'v' THEN 'WHERE tableoid <> ALL ($1)' END)
        FROM judge.columns_of(sequence) JOIN pg_attribute ON (attrelid, attnum) = (relation, number)
        JOIN pg_class ON oid = relation WHERE relkind IN ('r', 'p', 'v')
    LOOP
        EXECUTE query INTO key USING emptied;
        highest := greatest(highest, key);
    END LOOP;
    RETURN highest;
END $$;

CREATE FUNCTION judge.state(sequence regclass, OUT last_value bigint, OUT is_called boolean)
LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    EXECUTE format('SELECT s.last_value, s.is_called FROM %s s', sequence) INTO last_value, is_called;
END $$;

-- The last value, or the one before the first.
CREATE FUNCTION judge.position(sequence regclass) RETURNS bigint
RETURN (SELECT last_value - (NOT is_called)::integer FROM judge.state(sequence));

CREATE FUNCTION judge.options(sequence regclass) RETURNS pg_sequence
RETURN (SELECT s FROM pg_sequence s WHERE seqrelid = sequence);

-- Whether the value that follows this state is a whole increment above every key.
CREATE FUNCTION judge.is_above_keys(sequence regclass, value numeric, is_called boolean, emptied oid[] DEFAULT '{}')
RETURNS boolean LANGUAGE sql AS $$
    SELECT key = 0 OR key <= value - seqincrement * (NOT is_called)::integer
    FROM judge.highest_key(sequence, emptied) key, judge.options(sequence)
$$;

CREATE FUNCTION judge.may_restart(sequence regclass, value numeric DEFAULT NULL) RETURNS boolean
RETURN judge.is_above_keys(sequence, coalesce(value, (judge.options(sequence)).seqstart), false);

-- The times are the same only outside a transaction block.
CREATE FUNCTION judge.may_set(sequence regclass, value numeric, is_called boolean) RETURNS boolean LANGUAGE sql AS $$
    SELECT judge.is_above_keys(sequence, value, is_called)
       AND (now() = statement_timestamp() OR value - seqincrement > judge.position(sequence))
    FROM judge.options(sequence)
$$;

CREATE FUNCTION judge.sequences() RETURNS SETOF regclass LANGUAGE sql AS $$
    SELECT oid FROM pg_class WHERE relkind = 'S' AND relnamespace = 'public'::regnamespace
$$;

CREATE FUNCTION judge.behind() RETURNS TABLE (sequence regclass, key numeric) LANGUAGE sql AS $$
    SELECT s, judge.highest_key(s) FROM judge.sequences() s, judge.state(s)
    WHERE NOT judge.is_above_keys(s, last_value, is_called) ORDER BY s::text
$$;

-- Adoption wants room for a hundred blocks, which is less than this for every increment that programs use.
CREATE FUNCTION judge.all_have_room() RETURNS boolean LANGUAGE sql AS $$
    SELECT coalesce(bool_and(judge.position(s) < 20000), true) FROM judge.sequences() s
$$;

CREATE FUNCTION judge.truncation_restarts_above_keys(root regclass) RETURNS boolean LANGUAGE sql AS $$
    WITH RECURSIVE family (id) AS (SELECT root::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id)
    SELECT coalesce(bool_and(judge.is_above_keys(seqrelid, seqstart, false, ARRAY(TABLE family))), true)
    FROM pg_sequence JOIN pg_depend ON objid = seqrelid WHERE refobjid IN (TABLE family)
$$;
