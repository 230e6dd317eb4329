-- Upgrades idgen from 0.2.0 to 0.3.0. Functions and views are replaced in place, so users' grants on them stay.

SET LOCAL search_path = pg_catalog, pg_temp;

-- The last step does this for the new tables too. Here it keeps the script's own writes out of change streams.
UPDATE pg_class SET relrewrite = oid WHERE oid IN ('idgen.registry'::regclass, 'idgen.nodes'::regclass);

DROP FUNCTION idgen.snowflake_reach;
DROP INDEX idgen.floors_changed;

-- A row that moves in place must have all its columns on disk. A volatile default rewrites the table.
ALTER TABLE idgen.state
    ADD recoveries bigint NOT NULL DEFAULT 0 * random(),
    ADD recovered bigint NOT NULL DEFAULT 0,
    ADD is_certain bigint NOT NULL DEFAULT 0,
    ADD lacks_report bigint NOT NULL DEFAULT 0,
    ADD own_from bigint NOT NULL DEFAULT 0,
    ADD own_until bigint NOT NULL DEFAULT -1,
    ADD former_fleet bigint NOT NULL DEFAULT 0,
    ADD is_foreign bigint NOT NULL DEFAULT 0,
    ADD unconfirmed bigint NOT NULL DEFAULT 0,
    ADD is_copy bigint NOT NULL DEFAULT 0;
ALTER TABLE idgen.state ALTER recoveries SET DEFAULT 0;

ALTER TABLE idgen.counters
    ADD recoveries bigint NOT NULL DEFAULT 0 * random(),
    ADD ceiling bigint NOT NULL DEFAULT 0,
    ADD offered bigint NOT NULL DEFAULT 0,
    ADD promised bigint NOT NULL DEFAULT 0,
    ADD buried bigint NOT NULL DEFAULT 0,
    ADD last_step bigint NOT NULL DEFAULT 0;
ALTER TABLE idgen.counters ALTER recoveries SET DEFAULT 0;

CREATE TABLE idgen.seat (
    name              text COLLATE "C" UNIQUE CHECK (name IS NOT DISTINCT FROM 'idgen'),
    member_high       bigint NOT NULL,
    member_low        bigint NOT NULL,
    system            bigint NOT NULL,
    database          bigint NOT NULL,
    event             bigint NOT NULL,
    address           bigint NOT NULL,
    predecessor_high  bigint NOT NULL,
    predecessor_low   bigint NOT NULL,
    has_stopped       bigint NOT NULL,
    term              bigint NOT NULL,
    era               bigint NOT NULL,
    receipt           bigint NOT NULL,
    saved_era         bigint NOT NULL,
    saved_position    bigint NOT NULL,
    saved_transaction bigint NOT NULL,
    saved_revision    bigint NOT NULL,
    saved_start       bigint NOT NULL,
    saved_news        bigint NOT NULL,
    saved_activity    bigint NOT NULL,
    is_replaced       bigint NOT NULL,
    user_id           bigint NOT NULL,
    owner_id          bigint NOT NULL,
    node              bigint NOT NULL,
    lease_from        bigint NOT NULL,
    lease_until       bigint NOT NULL,
    layout            bigint NOT NULL
);
ALTER TABLE idgen.seat REPLICA IDENTITY FULL;
COMMENT ON TABLE idgen.seat IS 'One row, on a member: who it is, and how much it has saved of what its allocator knows';

CREATE TABLE idgen.reserves (
    tag         text COLLATE "C" UNIQUE CHECK (tag IS NOT NULL),
    user_id     bigint NOT NULL,
    owner_id    bigint NOT NULL,
    promised_at bigint NOT NULL,
    used_since  bigint NOT NULL,
    used_0 bigint NOT NULL, used_1 bigint NOT NULL, used_2 bigint NOT NULL,
    used_3 bigint NOT NULL, used_4 bigint NOT NULL,
    after_0 bigint NOT NULL, last_0 bigint NOT NULL, after_1 bigint NOT NULL, last_1 bigint NOT NULL,
    after_2 bigint NOT NULL, last_2 bigint NOT NULL, after_3 bigint NOT NULL, last_3 bigint NOT NULL,
    after_4 bigint NOT NULL, last_4 bigint NOT NULL, after_5 bigint NOT NULL, last_5 bigint NOT NULL,
    after_6 bigint NOT NULL, last_6 bigint NOT NULL, after_7 bigint NOT NULL, last_7 bigint NOT NULL
);
ALTER TABLE idgen.reserves REPLICA IDENTITY FULL;
COMMENT ON TABLE idgen.reserves IS 'How much of each tag this server has used lately, and on a member the ranges that it holds';

CREATE TABLE idgen.uses (
    tag      text COLLATE "C",
    server   uuid,
    database oid,
    room     bigint NOT NULL,
    PRIMARY KEY (tag, server, database)
);
CREATE INDEX uses_server ON idgen.uses (server, database);
COMMENT ON TABLE idgen.uses IS 'At an allocator: the servers whose columns draw on each tag, and where their keys end';

ALTER TABLE idgen.nodes ADD member uuid, ADD reserved_until timestamptz NOT NULL DEFAULT 'epoch' CHECK (isfinite(reserved_until));

ALTER TABLE idgen.roster
    ADD vouches boolean NOT NULL DEFAULT true,
    ADD is_related boolean NOT NULL DEFAULT false,
    ADD shown bigint NOT NULL DEFAULT 0,
    ADD sent bigint NOT NULL DEFAULT 0,
    ADD saved_era bigint NOT NULL DEFAULT 0,
    ADD saved_position bigint NOT NULL DEFAULT 0,
    ADD saved_revision bigint NOT NULL DEFAULT 0;
CREATE INDEX roster_moved ON idgen.roster (id) WHERE has_moved;
COMMENT ON TABLE idgen.roster IS 'Every member that the allocator has known. One with an odd revision is off the list';

CREATE FUNCTION idgen.is_listed(revision bigint) RETURNS boolean IMMUTABLE STRICT PARALLEL SAFE RETURN revision % 2 = 0;
COMMENT ON FUNCTION idgen.is_listed IS 'Internal: whether a row of idgen.roster with this revision is on the list';

ALTER TABLE idgen.keys ADD fleet bigint;

ALTER TABLE idgen.registry ALTER history SET DEFAULT '', ADD era bigint NOT NULL DEFAULT 0, ADD switchovers bigint NOT NULL DEFAULT 0;
ALTER TABLE idgen.registry DISABLE TRIGGER refuse_edit;
-- Any other text is 0.1.0's, from another history.
UPDATE idgen.registry SET
    era = coalesce(substring(history FROM '^([0-9]+)/[0-9]+$')::bigint, -1),
    switchovers = coalesce(substring(history FROM '^[0-9]+/([0-9]+)$')::bigint, -1),
    history = '';
ALTER TABLE idgen.registry ENABLE TRIGGER refuse_edit;

-- No lease bounded the allocator's own IDs. The mark did, and has its milliseconds in the upper 45 bits.
ALTER TABLE idgen.nodes DISABLE TRIGGER refuse_edit;
UPDATE idgen.nodes SET lease_until = greatest(lease_until, timestamptz 'epoch' + (mark >> 19 & (1::bigint << 45) - 1) * interval '1 ms')
FROM (SELECT greatest((SELECT mark FROM idgen.state), (SELECT last_value FROM idgen.mark)) AS mark) stored
WHERE name = 'the allocator itself';
ALTER TABLE idgen.nodes ENABLE TRIGGER refuse_edit;
COMMENT ON TABLE idgen.nodes IS 'The latest lease of each node number. The allocator''s own has the nil UUID as its holder';

CREATE FUNCTION idgen.merge_seat(idgen.seat) RETURNS boolean STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'merge_seat_wrapper';
COMMENT ON FUNCTION idgen.merge_seat IS 'Internal: takes in a restored row of idgen.seat';

CREATE OR REPLACE FUNCTION idgen.restore_row() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_merged boolean;
BEGIN
    IF TG_OP = 'UPDATE' THEN
        RETURN NULL;
    ELSIF TG_LEVEL = 'STATEMENT' OR TG_WHEN = 'AFTER' THEN
        PERFORM idgen.note_restore(TG_WHEN = 'AFTER');
        RETURN NULL;
    END IF;
    CASE TG_TABLE_NAME
    WHEN 'counters' THEN
        -- Logical decoding sees no move in place, so the value that it brings is stale.
        -- A member's copy of its allocator's counter (-2) grants nothing as it is.
        NEW.tenure := CASE WHEN idgen.is_replicated_write() AND NEW.tenure <> -2 THEN -1 ELSE NEW.tenure END;
        is_merged := idgen.merge_counter(NEW);
    WHEN 'segments' THEN
        is_merged := NEW.counter IS NULL AND idgen.has_tag(NEW.tag);
        IF is_merged THEN
            UPDATE idgen.segments SET step = NEW.step, max_step = NEW.max_step WHERE tag = NEW.tag;
        END IF;
    WHEN 'state' THEN
        is_merged := idgen.merge_state(NEW);
    WHEN 'seat' THEN
        is_merged := idgen.merge_seat(NEW);
    WHEN 'keys' THEN
        UPDATE idgen.keys SET width = NEW.width, secret = NEW.secret, fleet = NEW.fleet
        WHERE name = NEW.name AND (is_scripted OR (width, secret) = (NEW.width, NEW.secret));
        is_merged := FOUND;
    WHEN 'roster' THEN
        is_merged := EXISTS (SELECT FROM idgen.roster WHERE id = NEW.id);
    WHEN 'nodes' THEN
        is_merged := EXISTS (SELECT FROM idgen.nodes WHERE node = NEW.node);
        -- The holder has another number by now, and the time of this one stays used.
        IF EXISTS (SELECT FROM idgen.nodes WHERE holder = NEW.holder) THEN
            NEW.holder := NULL;
        END IF;
    WHEN 'registry' THEN
        is_merged := EXISTS (SELECT FROM idgen.registry);
    END CASE;
    IF is_merged THEN
        RETURN NULL;
    END IF;
    RETURN NEW;
END $$;

SELECT pg_extension_config_dump('idgen.seat', '');
CREATE TRIGGER refuse_edit BEFORE UPDATE OR DELETE OR TRUNCATE ON idgen.seat FOR EACH STATEMENT
WHEN (NOT idgen.is_own_write() AND pg_trigger_depth() = 0) EXECUTE FUNCTION idgen.refuse_edit('idgen maintains it.');
CREATE TRIGGER restore_row BEFORE INSERT ON idgen.seat FOR EACH ROW WHEN (NOT idgen.is_own_write()) EXECUTE FUNCTION idgen.restore_row();
CREATE TRIGGER restore BEFORE INSERT ON idgen.seat FOR EACH STATEMENT WHEN (NOT idgen.is_own_write()) EXECUTE FUNCTION idgen.restore_row();
ALTER TABLE idgen.seat ENABLE ALWAYS TRIGGER restore_row, ENABLE ALWAYS TRIGGER restore;

-- What these two say is true of one server only, so no dump carries them, and no subscription fills them.
CREATE FUNCTION idgen.drop_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
COMMENT ON FUNCTION idgen.drop_row IS 'Internal: leaves out a row that another server has written';

CREATE TRIGGER refuse_edit BEFORE UPDATE OR DELETE OR TRUNCATE ON idgen.reserves FOR EACH STATEMENT
WHEN (NOT idgen.is_own_write() AND pg_trigger_depth() = 0) EXECUTE FUNCTION idgen.refuse_edit('idgen maintains it.');
CREATE TRIGGER drop_row BEFORE INSERT ON idgen.reserves FOR EACH ROW WHEN (NOT idgen.is_own_write()) EXECUTE FUNCTION idgen.drop_row();
ALTER TABLE idgen.reserves ENABLE ALWAYS TRIGGER drop_row;

CREATE TRIGGER refuse_edit BEFORE UPDATE OR DELETE OR TRUNCATE ON idgen.uses FOR EACH STATEMENT
WHEN (NOT idgen.is_own_write() AND pg_trigger_depth() = 0) EXECUTE FUNCTION idgen.refuse_edit('idgen maintains it.');
CREATE TRIGGER drop_row BEFORE INSERT ON idgen.uses FOR EACH ROW WHEN (NOT idgen.is_own_write()) EXECUTE FUNCTION idgen.drop_row();
ALTER TABLE idgen.uses ENABLE ALWAYS TRIGGER drop_row;

CREATE OR REPLACE TRIGGER refuse_edit BEFORE UPDATE OR DELETE OR TRUNCATE ON idgen.roster FOR EACH STATEMENT
WHEN (NOT idgen.is_own_write() AND pg_trigger_depth() = 0)
EXECUTE FUNCTION idgen.refuse_edit('Use idgen.retire() to take a member off the list.');

CREATE OR REPLACE VIEW idgen.scopes AS
SELECT s.tag, substr(c.tag, length(s.tag) + 2) AS scope, idgen.highest_granted(c.counter, s.max_step) AS max_id
FROM idgen.segments s, LATERAL (
    -- Not a member's copies of its allocator's counters.
    SELECT tag, r AS counter FROM idgen.counters r WHERE tag > s.tag || E'\x1f' AND tag < s.tag || ' ' AND tenure <> -2 OFFSET 0
) c;

CREATE OR REPLACE VIEW idgen.members AS
SELECT r.name, r.id, r.joined_at, r.heard_at,
       EXISTS (SELECT FROM idgen.state WHERE hold = 1 AND term <> r.reported_term OR hold = 2 AND lossy_term <> r.saved_era) AS missing,
       r.has_moved AS moved
FROM idgen.roster r WHERE idgen.is_listed(r.revision) AND NOT EXISTS (SELECT FROM idgen.state WHERE standing = 2);
COMMENT ON VIEW idgen.members IS 'The members on this allocator''s list, and which of them a recovery is waiting for';

CREATE FUNCTION idgen.retire(member text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'retire_wrapper';
COMMENT ON FUNCTION idgen.retire IS 'Takes one member off the list, by name or id';

CREATE FUNCTION idgen.detach() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'detach_wrapper';
COMMENT ON FUNCTION idgen.detach IS 'Makes a copy of a database a single server of its own, above its stored keys';

ALTER FUNCTION idgen.restore_tag SECURITY INVOKER;
REVOKE ALL ON SEQUENCE idgen.last_draw FROM PUBLIC;
ALTER SEQUENCE idgen.last_draw CACHE 100;

ALTER OPERATOR FAMILY idgen.modulo_ops USING hash DROP OPERATOR 1 (smallint, smallint), FUNCTION 1 (smallint), FUNCTION 2 (smallint);
CREATE OPERATOR CLASS idgen.smallint_modulo_ops FOR TYPE smallint USING hash FAMILY idgen.modulo_ops AS
    OPERATOR 1 =, FUNCTION 1 hashint2(smallint), FUNCTION 2 idgen.modulo_hash(smallint, bigint);
COMMENT ON OPERATOR CLASS idgen.smallint_modulo_ops USING hash IS 'Makes hash partitioning put a smallint in remainder value % modulus';

ALTER FUNCTION idgen.nextval(regclass) SUPPORT idgen.plan_generator;
ALTER FUNCTION idgen.nextval(regclass) RENAME TO sequence_nextval;
ALTER FUNCTION idgen.currval RENAME TO sequence_currval;
ALTER FUNCTION idgen.lastval RENAME TO sequence_lastval;
ALTER FUNCTION idgen.setval(regclass, bigint) RENAME TO sequence_setval;
ALTER FUNCTION idgen.setval(regclass, bigint, boolean) RENAME TO sequence_setval;

CREATE OR REPLACE FUNCTION idgen.nextval(sequence regclass, tag text DEFAULT '') RETURNS bigint
SUPPORT idgen.plan_generator LANGUAGE c AS 'MODULE_PATHNAME', 'serial_next_wrapper';
COMMENT ON FUNCTION idgen.nextval(regclass, text) IS 'nextval for adopted sequences too, where idgen cannot put it in itself';

CREATE FUNCTION idgen.sequence_last_value(regclass) RETURNS bigint STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'sequence_last_value_wrapper';
COMMENT ON FUNCTION idgen.sequence_last_value IS 'Internal: pg_sequence_last_value for adopted sequences too';

CREATE FUNCTION idgen.sequence_data(regclass, OUT last_value bigint, OUT is_called boolean)
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'sequence_data_wrapper';
COMMENT ON FUNCTION idgen.sequence_data IS 'Internal: pg_get_sequence_data, of PostgreSQL 18, for adopted sequences too';

CREATE FUNCTION idgen.run_as_owner(owner oid, statement text) RETURNS void STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'run_as_owner_wrapper';
COMMENT ON FUNCTION idgen.run_as_owner IS 'Internal: runs a statement restricted, as a role that the caller may SET ROLE to';

-- PostgreSQL changes no type that a view uses, so the views are dropped and made again. Each
-- object's owner does that, since it may run their code.
CREATE OR REPLACE FUNCTION idgen.widen(relation regclass, column_name name) RETURNS void STRICT LANGUAGE plpgsql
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

CREATE FUNCTION idgen.columns_of(relation oid) RETURNS TABLE (column_name name, generator text, tag text, used double precision)
STABLE STRICT ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'columns_of_wrapper';
COMMENT ON FUNCTION idgen.columns_of IS 'Internal: one table''s rows of idgen.columns, for those who may read that';

CREATE OR REPLACE VIEW idgen.columns AS
SELECT c.oid::regclass AS relation, found.* FROM pg_class c, idgen.columns_of(c.oid) found
WHERE relkind IN ('r', 'p', 'f') AND c.oid >= 16384 ORDER BY c.oid::regclass::text COLLATE "C", column_name;
DROP FUNCTION idgen.list_columns;

COMMENT ON FUNCTION @extschema@.idgen_adopt(regclass, name, text, text)
IS 'Moves a column and its sequence to a generator, starting above both, and returns the column''s default';

-- As in a fresh install, default privileges count for nothing.
SELECT idgen.revoke_all('pg_class'::regclass, new_table) FROM unnest('{idgen.seat, idgen.reserves, idgen.uses}'::regclass[]) new_table;
SELECT idgen.revoke_all('pg_proc'::regclass, new_function) FROM unnest('{idgen.retire, idgen.detach, idgen.merge_seat, idgen.drop_row,
    idgen.sequence_last_value, idgen.sequence_data, idgen.run_as_owner, idgen.columns_of, idgen.is_listed}'::regproc[]) new_function;
GRANT EXECUTE ON FUNCTION idgen.sequence_last_value, idgen.sequence_data, idgen.run_as_owner, idgen.columns_of, idgen.is_listed TO PUBLIC;
REVOKE ALL ON FUNCTION idgen.retire, idgen.detach, idgen.merge_seat, idgen.drop_row FROM PUBLIC;
GRANT SELECT ON idgen.seat TO pg_database_owner;

-- Whoever could dump the database still can.
DO $$
DECLARE
    reader text;
    initial aclitem[] := (SELECT relacl FROM pg_class WHERE oid = 'idgen.seat'::regclass);
BEGIN
    FOR reader IN
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END FROM pg_class, aclexplode(relacl)
        WHERE oid = 'idgen.state'::regclass AND privilege_type = 'SELECT' AND grantee NOT IN (relowner, 'pg_database_owner'::regrole)
    LOOP
        EXECUTE format('GRANT SELECT ON idgen.seat TO %s', reader);
    END LOOP;
    -- Those grants are the users', not the extension's, so dumps must carry them.
    UPDATE pg_init_privs SET initprivs = initial WHERE classoid = 'pg_class'::regclass AND objoid = 'idgen.seat'::regclass;
END $$;

-- Coming from 0.1.0, the script before this one could store no record in the narrower table.
SELECT idgen.finish_script(CASE WHEN NOT EXISTS (SELECT FROM idgen.state)
    THEN EXISTS (SELECT FROM idgen.nodes) OR EXISTS (SELECT FROM idgen.floors WHERE shared) END);
