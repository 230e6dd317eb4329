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
