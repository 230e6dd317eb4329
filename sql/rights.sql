-- Who may use what. Everything is first taken back, so ALTER DEFAULT PRIVILEGES can neither hand
-- out the keys nor keep a role that may insert from the generators.

DO $$
DECLARE
    member record;
BEGIN
    FOR member IN
        SELECT classid, objid FROM pg_catalog.pg_depend JOIN pg_catalog.pg_extension e ON refobjid = e.oid
        WHERE refclassid = 'pg_catalog.pg_extension'::pg_catalog.regclass AND extname = 'idgen' AND deptype = 'e'
    LOOP
        PERFORM idgen.revoke_all(member.classid, member.objid);
        IF member.classid = 'pg_catalog.pg_proc'::pg_catalog.regclass THEN
            EXECUTE pg_catalog.format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', member.objid::pg_catalog.regprocedure);
        END IF;
    END LOOP;
END $$;

GRANT USAGE ON SCHEMA idgen TO PUBLIC;

REVOKE ALL ON FUNCTION
    segment_create, segment_alter, segment_advance, segment_drop, idgen.describe_tag,
    opaque_create, opaque_encode, opaque_decode,
    idgen_adopt, idgen_resync, idgen.snowflake_advance, idgen.forget_mark,
    idgen.serve, idgen.unpin,
    idgen_status, idgen.tags_json,
    idgen.attach_counter, idgen.drop_counter, idgen.revoke_all, idgen.restore_tag
FROM PUBLIC;

GRANT EXECUTE ON FUNCTION idgen_status, idgen.tags_json TO pg_monitor, pg_database_owner;
GRANT SELECT ON idgen.segment_status, idgen.segments, idgen.nodes TO pg_monitor, pg_database_owner;

-- The rest of what a database's owner needs to dump it.
GRANT SELECT ON idgen.floors, idgen.registry, idgen.keys, idgen.layout, idgen.mark TO pg_database_owner;
