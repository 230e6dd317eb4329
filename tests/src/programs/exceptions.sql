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

-- The last value, or the one before the first.
CREATE FUNCTION judge.position(sequence regclass, OUT value bigint) LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    EXECUTE format('SELECT last_value - (NOT is_called)::integer FROM %s', sequence) INTO value;
END $$;

CREATE FUNCTION judge.start(sequence regclass) RETURNS bigint
RETURN (SELECT seqstart FROM pg_sequence WHERE seqrelid = sequence);

CREATE FUNCTION judge.behind() RETURNS TABLE (sequence regclass, key numeric) LANGUAGE sql AS $$
    SELECT oid, key FROM (
        SELECT oid, relname FROM pg_class WHERE relkind = 'S' AND relnamespace = 'public'::regnamespace OFFSET 0
    ) s, judge.highest_key(oid) key
    WHERE key > judge.position(oid) ORDER BY relname
$$;

CREATE FUNCTION judge.truncation_restarts_above_keys(root regclass) RETURNS boolean LANGUAGE sql AS $$
    WITH RECURSIVE family (id) AS (SELECT root::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id)
    SELECT coalesce(bool_and(seqstart > judge.highest_key(seqrelid, ARRAY(TABLE family))), true)
    FROM pg_sequence JOIN pg_depend ON objid = seqrelid WHERE refobjid IN (TABLE family)
$$;
