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
