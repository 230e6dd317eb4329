-- Existing tables. The work is done in src/columns.

CREATE FUNCTION idgen.describe_tag(tag text) RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'describe_tag_wrapper';
COMMENT ON FUNCTION idgen.describe_tag IS 'A tag''s steps and highest granted value; on a member, from the allocator';

CREATE FUNCTION idgen.snowflake_advance(past bigint) RETURNS boolean
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_advance_wrapper';
COMMENT ON FUNCTION idgen.snowflake_advance
IS 'Makes this server''s later snowflake IDs exceed a number, and says whether they had to move';

CREATE FUNCTION idgen.base_type(type regtype) RETURNS regtype STABLE STRICT
BEGIN ATOMIC
    WITH RECURSIVE chain (oid, base) AS (
        SELECT oid, typbasetype FROM pg_type WHERE oid = type
        UNION ALL SELECT t.oid, t.typbasetype FROM pg_type t JOIN chain ON t.oid = chain.base
    )
    SELECT oid::regtype FROM chain WHERE base = 0;
END;
COMMENT ON FUNCTION idgen.base_type IS 'Internal: the type under any domains';

CREATE FUNCTION idgen.room(type regtype) RETURNS bigint STABLE STRICT
RETURN CASE (SELECT CASE typbasetype WHEN 0 THEN type ELSE idgen.base_type(type) END FROM pg_type WHERE oid = type)
    WHEN 'smallint'::regtype THEN 32767 WHEN 'integer'::regtype THEN 2147483647 WHEN 'bigint'::regtype THEN 9223372036854775807 END;
COMMENT ON FUNCTION idgen.room IS 'Internal: the largest value of an integer type, or of a domain over one';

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

CREATE FUNCTION idgen.run_as_owner(owner oid, statement text) RETURNS void STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'run_as_owner_wrapper';
COMMENT ON FUNCTION idgen.run_as_owner IS 'Internal: runs a statement restricted, as a role that the caller may SET ROLE to';

-- PostgreSQL changes no type that a view uses, so the views are dropped and made again. Each
-- object's owner does that, since it may run their code.
CREATE FUNCTION idgen.widen(relation regclass, column_name name) RETURNS void STRICT LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on SET extra_float_digits = 1 SET jit = off AS $$
DECLARE
    narrow CONSTANT jsonb := (
        SELECT jsonb_agg(k ORDER BY table_id <> relation) FROM idgen.key_columns(relation, widen.column_name) k
        WHERE k.type IN ('smallint'::regtype, 'integer'::regtype));
    drops text[];
    creates text[];
    statement text;
BEGIN
    WITH RECURSIVE columns AS (
        SELECT attrelid, attnum FROM jsonb_to_recordset(narrow) k (table_id regclass, column_name name),
            LATERAL (SELECT table_id UNION SELECT relid FROM pg_partition_tree(table_id)) t (id)
        JOIN pg_attribute ON attrelid = id WHERE attname = k.column_name
    ), views (id, depth) AS (
        SELECT ev_class, 1 FROM pg_rewrite r JOIN pg_depend ON (classid, objid) = (r.tableoid, r.oid)
        JOIN columns ON (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum) WHERE rulename = '_RETURN'
        UNION
        SELECT ev_class, depth + 1 FROM pg_rewrite r JOIN pg_depend ON (classid, objid) = (r.tableoid, r.oid)
        JOIN views ON (refclassid, refobjid) = ('pg_class'::regclass, id) WHERE rulename = '_RETURN' AND ev_class <> id
    )
    SELECT array_agg(format('DROP %s %s', kind, name) ORDER BY depth DESC),
           array_agg(format('SELECT idgen.run_as_owner(%s, %L)', relowner, concat_ws('; ',
               format('CREATE %s %s %s AS %s %s', kind, name, 'WITH (' || array_to_string(reloptions, ', ') || ')',
                   rtrim(pg_get_viewdef(id), ';'), CASE relkind WHEN 'm' THEN 'WITH NO DATA' END),
               CASE WHEN relkind = 'm' AND relispopulated THEN 'REFRESH MATERIALIZED VIEW ' || name END,
               (SELECT string_agg(part, '; ') FROM (
                   SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = id
                   UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = id
                   UNION ALL SELECT pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class = id AND rulename <> '_RETURN'
                   UNION ALL SELECT format('ALTER VIEW %s ALTER %I SET DEFAULT %s', name, attname, pg_get_expr(adbin, id))
                   FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) WHERE adrelid = id
                   UNION ALL SELECT format('COMMENT ON %s IS %L', coalesce('COLUMN ' || name || '.' || quote_ident(attname), kind || ' ' || name), description)
                   FROM pg_description LEFT JOIN pg_attribute ON (attrelid, attnum) = (objoid, objsubid)
                   WHERE (classoid, objoid) = ('pg_class'::regclass, id)
                   -- Default privileges may have given the new view more than the old one had.
                   UNION ALL SELECT format('REVOKE ALL ON %s FROM %s', name, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
                   FROM pg_default_acl, aclexplode(defaclacl) WHERE defaclrole = relowner AND defaclobjtype = 'r' AND grantee <> relowner
                   UNION ALL SELECT format('GRANT %s %s ON %s TO %s %s', privilege_type, '(' || quote_ident(attname) || ')', name,
                       CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
                   FROM (SELECT NULL, relacl UNION ALL SELECT attname, attacl FROM pg_attribute WHERE attrelid = id) a (attname, acl), aclexplode(acl)
               ) p (part)))) ORDER BY depth)
    INTO drops, creates
    FROM (SELECT id, max(depth) AS depth FROM views GROUP BY id) v JOIN pg_class ON oid = id,
         LATERAL (SELECT id::regclass::text, CASE relkind WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END) n (name, kind);

    FOREACH statement IN ARRAY drops || ARRAY(
        SELECT format('SELECT idgen.run_as_owner(%s, %L)', (SELECT relowner FROM pg_class WHERE oid = altered), alteration) FROM (
            SELECT k.table_id, format('ALTER TABLE %s ALTER COLUMN %I TYPE bigint', k.table_id, k.column_name)
            FROM jsonb_to_recordset(narrow) k (table_id regclass, column_name name)
            UNION ALL SELECT s::regclass, format('ALTER SEQUENCE %s AS bigint', s)
            FROM pg_get_serial_sequence(relation::text, widen.column_name) s WHERE s IS NOT NULL
        ) a (altered, alteration)
    ) || creates LOOP
        EXECUTE statement;
    END LOOP;
END $$;
COMMENT ON FUNCTION idgen.widen IS 'Rewrites a key column, and those that reference it, as bigint. Views that use them are kept';

CREATE FUNCTION @extschema@.idgen_adopt(relation regclass, column_name name, generator text, tag text DEFAULT NULL) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'adopt_column_wrapper';
COMMENT ON FUNCTION @extschema@.idgen_adopt(regclass, name, text, text)
IS 'Moves a column and its sequence to a generator, starting above both, and returns the column''s default';

CREATE FUNCTION @extschema@.idgen_revert(relation regclass, column_name name) RETURNS regclass
LANGUAGE c AS 'MODULE_PATHNAME', 'revert_column_wrapper';
COMMENT ON FUNCTION @extschema@.idgen_revert(regclass, name)
IS 'Puts a column back on a plain sequence, above every value issued, and returns that sequence';

CREATE FUNCTION @extschema@.idgen_adopt_schema(schema text, generator text DEFAULT 'segment', dry_run boolean DEFAULT false)
RETURNS TABLE (relation regclass, column_name name, sequence regclass, generator text, tag text, outcome text, detail text)
LANGUAGE c AS 'MODULE_PATHNAME', 'adopt_schema_wrapper';
COMMENT ON FUNCTION @extschema@.idgen_adopt_schema(text, text, boolean)
IS 'Adopts every sequence of a schema, now and as new ones are created, and returns a row for each column';

CREATE FUNCTION @extschema@.idgen_revert_schema(schema text)
RETURNS TABLE (relation regclass, column_name name, sequence regclass, generator text, tag text, outcome text, detail text)
LANGUAGE c AS 'MODULE_PATHNAME', 'revert_schema_wrapper';
COMMENT ON FUNCTION @extschema@.idgen_revert_schema(text)
IS 'Puts every column of a schema back on a plain sequence, and returns a row for each';

CREATE FUNCTION @extschema@.idgen_resync()
RETURNS TABLE (relation regclass, column_name name, generator text, tag text, highest_key bigint)
LANGUAGE c AS 'MODULE_PATHNAME', 'resync_wrapper';
COMMENT ON FUNCTION @extschema@.idgen_resync()
IS 'Raises every generator above the keys in the columns that default to it, and returns what it changed';

CREATE FUNCTION idgen.columns_of(relation oid) RETURNS TABLE (column_name name, generator text, tag text, used double precision)
STABLE STRICT ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'columns_of_wrapper';
COMMENT ON FUNCTION idgen.columns_of IS 'Internal: one table''s rows of idgen.columns, for those who may read that';

CREATE VIEW idgen.columns AS
SELECT c.oid::regclass AS relation, found.* FROM pg_class c, idgen.columns_of(c.oid) found
WHERE relkind IN ('r', 'p', 'f') AND c.oid >= 16384 ORDER BY c.oid::regclass::text COLLATE "C", column_name;
COMMENT ON VIEW idgen.columns IS 'Each column that draws on a generator or a sequence, and how much of its range is gone';
