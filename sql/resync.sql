-- Raises generators above stored keys. Everything here runs with the caller's rights.

-- The columns whose default calls a generator. The shape is the default without its casts,
-- parentheses and schema, and with ? for each literal.
CREATE FUNCTION idgen.generated_columns()
RETURNS TABLE (relation regclass, column_name name, type regtype, shape text, literals text[])
STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    SELECT adrelid::regclass, attname, idgen.base_type(atttypid),
           regexp_replace(replace(regexp_replace(expression, literal, '?', 'g'), $schema$@extschema@.$schema$, ''),
                          '::[a-z ]+(\(\d+(,\d+)?\))?|[() ]', '', 'g'),
           ARRAY(SELECT replace(m[1], '''''', '''') FROM regexp_matches(expression, literal, 'g') m)
    FROM pg_attrdef d
    JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
    JOIN pg_class c ON c.oid = adrelid AND relkind IN ('r', 'p', 'f') AND NOT pg_is_other_temp_schema(relnamespace),
    LATERAL (VALUES (pg_get_expr(adbin, adrelid), $re$'((?:[^']|'')*)'$re$)) v (expression, literal)
    WHERE EXISTS (
        SELECT FROM pg_depend
        WHERE (classid, objid, refclassid) = ('pg_attrdef'::regclass, d.oid, 'pg_proc'::regclass)
          AND refobjid IN ($schema$@extschema@.snowflake_next()$schema$::regprocedure, $schema$@extschema@.segment_next(text)$schema$::regprocedure)
    ) AND NOT EXISTS (
        -- A parent with the same default is read with all its children.
        SELECT FROM pg_inherits JOIN pg_attrdef p ON p.adrelid = inhparent
        JOIN pg_attribute pa ON (pa.attrelid, pa.attnum, pa.attname) = (p.adrelid, p.adnum, pg_attribute.attname)
        WHERE inhrelid = c.oid AND pg_get_expr(p.adbin, p.adrelid) = expression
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

CREATE FUNCTION idgen_resync()
RETURNS TABLE (relation regclass, column_name name, generator text, tag text, highest_key bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    found_column record;
    parts text[];
    place text;
    created boolean;
BEGIN
    -- Snowflakes go last, since only they can refuse.
    FOR found_column IN SELECT * FROM idgen.generated_columns() g ORDER BY shape LIKE '%snowflake%', g.relation::text, g.column_name LOOP
        relation := found_column.relation;
        column_name := found_column.column_name;
        place := format('column "%s" of %s', column_name, relation);
        parts := regexp_match(found_column.shape, '^(base62_encode|opaque_encode[?],)?(?:(snowflake)_next|(segment)_next[?])(,[0-9]+)?$');
        IF parts IS NULL THEN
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
        -- A code that the key did not make decodes to a random number, which could use up the tag.
        IF parts[1] = 'opaque_encode?,' AND generator = 'segment' THEN
            IF highest_key > least(62::numeric ^ length(@extschema@.opaque_encode(found_column.literals[1], 0)), 2::numeric ^ 63) / 2 THEN
                RAISE data_exception USING
                    MESSAGE = format('%s holds a code that decodes to %s, which key "%s" probably did not make', place, highest_key, found_column.literals[1]),
                    HINT = 'Find the highest real ID yourself, and pass it to segment_advance().';
            END IF;
        END IF;

        IF generator = 'segment' THEN
            created := @extschema@.segment_create(tag, if_not_exists => true,
                max_step => CASE found_column.type WHEN 'integer'::regtype THEN 10000 ELSE 1000000 END);
            CONTINUE WHEN NOT (@extschema@.segment_advance(tag, coalesce(highest_key, 0)) OR created);
        ELSE
            CONTINUE WHEN idgen.pass_with_snowflake(highest_key, '1 day', place) IS NOT TRUE;
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;
COMMENT ON FUNCTION idgen_resync IS 'Raises every generator above the keys in the columns that default to it, and returns what it changed';
