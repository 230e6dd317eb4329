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
    @extschema@.opaque_encode(text, bigint),
    @extschema@.opaque_decode(text, text),
    @extschema@.idgen_adopt(regclass, name, text, text),
    @extschema@.idgen_resync(),
    @extschema@.idgen_status(),
    idgen.describe_tag, idgen.snowflake_advance, idgen.forget_mark, idgen.serve, idgen.unpin,
    idgen.tags_json, idgen.attach_counter, idgen.drop_counter, idgen.revoke_all, idgen.restore_tag
FROM PUBLIC;

REVOKE ALL ON FUNCTION
    @extschema@.segment_reserve, @extschema@.opaque_create, @extschema@.idgen_adopt_schema,
    @extschema@.idgen_revert, @extschema@.idgen_revert_schema, idgen.scope_advance,
    idgen.recover, idgen.change_fleet, idgen.forget_layout, idgen.finish_script,
    idgen.read_counter, idgen.has_tag, idgen.merge_state, idgen.merge_counter, idgen.note_restore, idgen.restore_row
FROM PUBLIC;

REVOKE ALL ON FUNCTION idgen.retire, idgen.detach, idgen.merge_seat, idgen.drop_row FROM PUBLIC;

GRANT EXECUTE ON FUNCTION @extschema@.idgen_status(), idgen.tags_json TO pg_monitor, pg_database_owner;
GRANT SELECT ON idgen.segment_status, idgen.segments, idgen.nodes TO pg_monitor, pg_database_owner;
GRANT SELECT ON idgen.members, idgen.scopes, idgen.columns TO pg_monitor, pg_database_owner;

-- The rest of what a database's owner needs to dump it.
GRANT SELECT ON idgen.floors, idgen.registry, idgen.keys, idgen.layout, idgen.mark TO pg_database_owner;
GRANT SELECT ON idgen.counters, idgen.state, idgen.seat, idgen.roster TO pg_database_owner;

SELECT idgen.finish_script(NULL);
