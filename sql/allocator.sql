-- What makes a database an allocator.

CREATE FUNCTION idgen.serve(protocol integer, request bytea) RETURNS bytea
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'serve_wrapper';
COMMENT ON FUNCTION idgen.serve
IS 'Answers one request of a member. EXECUTE on it is the one right that a member''s role needs';

CREATE FUNCTION idgen.confirm() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'confirm_wrapper';
COMMENT ON FUNCTION idgen.confirm IS 'Internal: waits until this session''s commits are durable';

-- Requests and replies are JSON in hex, joined by commas. This signature is how members of every
-- release learn of a protocol mismatch, so it never changes. It keeps no session state, and runs
-- with the caller's own rights.
CREATE PROCEDURE idgen.exchange(protocol integer, requests text, INOUT replies text) LANGUAGE plpgsql AS $$
DECLARE
    request pg_catalog.text;
    reply pg_catalog.bytea;
    hint pg_catalog.text;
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
        EXCEPTION WHEN OTHERS THEN
            GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
            IF SQLSTATE = '42501' THEN
                hint := format('At the allocator, run GRANT EXECUTE ON FUNCTION idgen.serve TO %I;', current_user);
            END IF;
            reply := convert_to(json_build_object('failed',
                json_build_object('sqlstate', SQLSTATE, 'message', SQLERRM, 'hint', nullif(hint, '')))::text, 'UTF8');
        END;
        replies := concat_ws(',', replies, encode(reply, 'hex'));
    END LOOP;
    COMMIT;
    -- One flush covers the batch, and no reply leaves before it.
    PERFORM idgen.confirm();
END $$;
COMMENT ON PROCEDURE idgen.exchange IS 'Internal: answers a batch of a member''s requests, durably';

CREATE FUNCTION idgen.unpin(node integer) RETURNS boolean STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'unpin_wrapper';
COMMENT ON FUNCTION idgen.unpin IS 'Lets a pinned node number that is no longer used be leased again';

CREATE FUNCTION idgen.to_unix(at timestamptz) RETURNS bigint STABLE STRICT
RETURN (extract(epoch FROM at) * 1000)::bigint;
COMMENT ON FUNCTION idgen.to_unix IS 'Internal: a timestamp as Unix milliseconds';

CREATE FUNCTION idgen.from_unix(milliseconds bigint) RETURNS timestamptz STABLE STRICT
RETURN timestamptz 'epoch' + milliseconds * interval '1 millisecond';
COMMENT ON FUNCTION idgen.from_unix IS 'Internal: Unix milliseconds as a timestamp';

CREATE FUNCTION idgen.entry(n idgen.nodes) RETURNS json STABLE
RETURN json_build_object('node', n.node, 'name', n.name, 'holder', n.holder, 'pinned', n.pinned,
    'from', idgen.to_unix(n.lease_from), 'until', idgen.to_unix(n.lease_until), 'renewed', idgen.to_unix(n.renewed_at));
COMMENT ON FUNCTION idgen.entry IS 'Internal: a row of idgen.nodes as the lease logic reads it';
