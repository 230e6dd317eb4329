-- What makes a database an allocator.

CREATE FUNCTION idgen.serve(protocol integer, request bytea) RETURNS bytea
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'serve_wrapper';
COMMENT ON FUNCTION idgen.serve
IS 'Answers one request of a member. EXECUTE on it is the one right that a member''s role needs';

CREATE FUNCTION idgen.confirm() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'confirm_wrapper';
COMMENT ON FUNCTION idgen.confirm IS 'Internal: waits until this session''s commits are durable';

-- Requests and replies are JSON in hex, joined by commas. This signature is how members of every
-- release learn of a protocol mismatch, so it never changes. It keeps no session state, and runs
-- with the caller's own rights. Requests that get no reply were not carried out.
CREATE PROCEDURE idgen.exchange(protocol integer, requests text, INOUT replies text) LANGUAGE plpgsql AS $$
DECLARE
    request pg_catalog.text;
    reply pg_catalog.bytea;
    is_welcome pg_catalog.bool;
    hint pg_catalog.text;
    began pg_catalog.timestamptz := pg_catalog.clock_timestamp();
BEGIN
    -- A SET clause would forbid COMMIT, so each transaction fixes its own search_path.
    SET LOCAL search_path = pg_catalog, pg_temp;
    FOREACH request IN ARRAY string_to_array(requests, ',') LOOP
        -- A transaction each, and hardly a wait for locks, so that one request holds up no other.
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SET LOCAL search_path = pg_catalog, pg_temp;
        SET LOCAL lock_timeout = '20ms';
        SET LOCAL synchronous_commit = off;
        BEGIN
            reply := idgen.serve(protocol, decode(request, 'hex'));
        EXCEPTION WHEN OTHERS OR query_canceled THEN
            GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
            IF SQLSTATE = '42501' AND hint = '' THEN
                hint := format('At the allocator, run GRANT EXECUTE ON FUNCTION idgen.serve TO %I;', current_user);
            END IF;
            reply := convert_to(json_build_object('failed',
                json_build_object('sqlstate', SQLSTATE, 'message', SQLERRM, 'hint', nullif(hint, '')))::text, 'UTF8');
        END;
        is_welcome := coalesce(is_welcome, substr(reply, 1, 11) = '{"welcome":');
        replies := concat_ws(',', replies, encode(reply, 'hex'));
        -- The member's next renewal waits for this batch to end.
        EXIT WHEN NOT is_welcome OR clock_timestamp() > began + interval '200 ms' AND strpos(replies, ',') > 0;
    END LOOP;
    COMMIT;
    -- One flush covers the batch, and no reply leaves before it.
    PERFORM idgen.confirm();
END $$;
COMMENT ON PROCEDURE idgen.exchange IS 'Internal: answers a batch of a member''s requests, durably';

CREATE FUNCTION idgen.unpin(node integer) RETURNS boolean STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'unpin_wrapper';
COMMENT ON FUNCTION idgen.unpin IS 'Lets a pinned node number that is no longer used be leased again';

-- A member keeps a copy of the roster, which says nothing of who is missing.
CREATE VIEW idgen.members AS
SELECT r.name, r.id, r.joined_at, r.heard_at,
       EXISTS (SELECT FROM idgen.state WHERE hold = 1 AND term <> r.reported_term OR hold = 2 AND lossy_term <> r.saved_era) AS missing,
       r.has_moved AS moved
FROM idgen.roster r WHERE idgen.is_listed(r.revision) AND NOT EXISTS (SELECT FROM idgen.state WHERE standing = 2);
COMMENT ON VIEW idgen.members IS 'The members on this allocator''s list, and which of them a recovery is waiting for';

CREATE FUNCTION idgen.retire(member text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'retire_wrapper';
COMMENT ON FUNCTION idgen.retire IS 'Takes one member off the list, by name or id';

CREATE FUNCTION idgen.recover() RETURNS text[] LANGUAGE c AS 'MODULE_PATHNAME', 'recover_wrapper';
COMMENT ON FUNCTION idgen.recover
IS 'Goes on without the source of a restored backup and without missing members, and returns their names';

CREATE FUNCTION idgen.change_fleet() RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'change_fleet_wrapper';
COMMENT ON FUNCTION idgen.change_fleet
IS 'Moves this server and database to the fleet of the allocator that they point at, and says whether that is another';

CREATE FUNCTION idgen.detach() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'detach_wrapper';
COMMENT ON FUNCTION idgen.detach IS 'Makes a copy of a database a single server of its own, above its stored keys';
