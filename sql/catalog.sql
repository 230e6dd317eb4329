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
COMMENT ON FUNCTION idgen.counter_name IS 'Internal: the name of the sequence that held a tag''s counter in 0.1.0';

CREATE FUNCTION idgen.fold(tag text) RETURNS text IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'fold_wrapper';
COMMENT ON FUNCTION idgen.fold IS 'Internal: a tag without the differences that are hard to see, for hints';

CREATE TABLE idgen.segments (
    tag      text COLLATE "C" PRIMARY KEY CHECK (octet_length(convert_to(tag, 'UTF8')) BETWEEN 1 AND 255),
    counter  name CHECK (counter = idgen.counter_name(tag)),
    step     bigint NOT NULL CHECK (step >= 1),
    max_step bigint NOT NULL CHECK (max_step BETWEEN step AND 1000000000)
);
CREATE INDEX segments_folded ON idgen.segments (idgen.fold(tag));
COMMENT ON TABLE idgen.segments IS 'One row a tag. Only a row from 0.1.0 names a counter, until that is converted';

-- The rows of these four tables move in place: see counter.rs, record.rs, seat.rs and reserve.rs in
-- src/logic/fleet for their columns. They have no primary key on purpose. pg_repack and its kin need one, and their
-- triggers would miss a move, and so rewind it.
--
-- Older dumps must still restore. So a new column comes last and has a default, and these stay unused:
-- counters.unheard, state.inherited and registry.history.
CREATE TABLE idgen.counters (
    tag         text COLLATE "C" UNIQUE CHECK (tag IS NOT NULL AND octet_length(convert_to(tag, 'UTF8')) <= 255),
    incarnation bigint NOT NULL,
    tenure      bigint NOT NULL,
    lost        bigint NOT NULL,
    switchovers bigint NOT NULL,
    value       bigint NOT NULL,
    cut         bigint NOT NULL,
    floor       bigint NOT NULL,
    size        bigint NOT NULL,
    spent       bigint NOT NULL,
    unheard     bigint NOT NULL,
    moved       bigint NOT NULL,
    of_sequence bigint NOT NULL,
    recoveries  bigint NOT NULL DEFAULT 0,
    ceiling     bigint NOT NULL DEFAULT 0,
    offered     bigint NOT NULL DEFAULT 0,
    promised    bigint NOT NULL DEFAULT 0,
    buried      bigint NOT NULL DEFAULT 0,
    last_step   bigint NOT NULL DEFAULT 0
);
ALTER TABLE idgen.counters REPLICA IDENTITY FULL;
COMMENT ON TABLE idgen.counters IS 'The highest value granted for each tag and scope. In a fleet, the row outlives its tag';

CREATE TABLE idgen.state (
    name         text COLLATE "C" UNIQUE CHECK (name IS NOT DISTINCT FROM 'idgen'),
    system       bigint NOT NULL,
    database     bigint NOT NULL,
    timeline     bigint NOT NULL,
    event        bigint NOT NULL,
    lost         bigint NOT NULL,
    switchovers  bigint NOT NULL,
    layout       bigint NOT NULL,
    mark         bigint NOT NULL,
    fleet        bigint NOT NULL,
    standing     bigint NOT NULL,
    tenure       bigint NOT NULL,
    has_unshared bigint NOT NULL,
    term         bigint NOT NULL,
    lossy_term   bigint NOT NULL,
    hold         bigint NOT NULL,
    silence      bigint NOT NULL,
    own_node     bigint NOT NULL,
    own_pin      bigint NOT NULL,
    inherited    bigint NOT NULL,
    gathering    bigint NOT NULL,
    recoveries   bigint NOT NULL DEFAULT 0,
    recovered    bigint NOT NULL DEFAULT 0,
    is_certain   bigint NOT NULL DEFAULT 0,
    lacks_report bigint NOT NULL DEFAULT 0,
    own_from     bigint NOT NULL DEFAULT 0,
    own_until    bigint NOT NULL DEFAULT -1,
    former_fleet bigint NOT NULL DEFAULT 0,
    is_foreign   bigint NOT NULL DEFAULT 0,
    unconfirmed  bigint NOT NULL DEFAULT 0,
    is_copy      bigint NOT NULL DEFAULT 0
);
ALTER TABLE idgen.state REPLICA IDENTITY FULL;
COMMENT ON TABLE idgen.state IS 'One row: the history and fleet of this database, and the layout and mark of its snowflake IDs';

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

CREATE TABLE idgen.roster (
    id             uuid PRIMARY KEY,
    name           text NOT NULL,
    revision       bigint NOT NULL DEFAULT 0,
    copied_from    uuid,
    joined_at      timestamptz NOT NULL DEFAULT clock_timestamp(),
    heard_at       timestamptz,
    has_moved      boolean NOT NULL DEFAULT false,
    reported_term  bigint NOT NULL DEFAULT 0,
    reported_to    uuid,
    vouches        boolean NOT NULL DEFAULT true,
    is_related     boolean NOT NULL DEFAULT false,
    shown          bigint NOT NULL DEFAULT 0,
    sent           bigint NOT NULL DEFAULT 0,
    saved_era      bigint NOT NULL DEFAULT 0,
    saved_position bigint NOT NULL DEFAULT 0,
    saved_revision bigint NOT NULL DEFAULT 0
);
CREATE INDEX roster_moved ON idgen.roster (id) WHERE has_moved;
COMMENT ON TABLE idgen.roster IS 'Every member that the allocator has known. One with an odd revision is off the list';

CREATE FUNCTION idgen.is_listed(revision bigint) RETURNS boolean IMMUTABLE STRICT PARALLEL SAFE RETURN revision % 2 = 0;
COMMENT ON FUNCTION idgen.is_listed IS 'Internal: whether a row of idgen.roster with this revision is on the list';

CREATE TABLE idgen.floors (
    tag     text COLLATE "C" PRIMARY KEY CHECK (octet_length(convert_to(tag, 'UTF8')) <= 255),
    floor   bigint NOT NULL DEFAULT 0,
    shared  boolean NOT NULL DEFAULT false,
    changed xid8 NOT NULL DEFAULT pg_current_xact_id()
);
COMMENT ON TABLE idgen.floors IS 'From 0.1.0: the value that a dropped tag must resume above, if it was shared';

CREATE TABLE idgen.nodes (
    node        integer PRIMARY KEY CHECK (node >= 0),
    name        text NOT NULL,
    holder      uuid UNIQUE,
    pinned      boolean NOT NULL,
    lease_from  timestamptz NOT NULL,
    lease_until timestamptz NOT NULL CHECK (lease_until >= lease_from),
    renewed_at  timestamptz NOT NULL,
    member      uuid,
    reserved_until timestamptz NOT NULL DEFAULT 'epoch' CHECK (isfinite(reserved_until)),
    CHECK (isfinite(lease_from) AND isfinite(lease_until) AND isfinite(renewed_at))
);
COMMENT ON TABLE idgen.nodes IS 'The latest lease of each node number. The allocator''s own has the nil UUID as its holder';

CREATE TABLE idgen.registry (
    only_row    boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    history     text NOT NULL DEFAULT '',
    lost_until  timestamptz NOT NULL DEFAULT 'epoch' CHECK (isfinite(lost_until)),
    era         bigint NOT NULL DEFAULT 0,
    switchovers bigint NOT NULL DEFAULT 0
);
COMMENT ON TABLE idgen.registry IS 'The last loss of history that idgen.nodes has made up for';

CREATE TABLE idgen.keys (
    name   text COLLATE "C" PRIMARY KEY,
    width  integer NOT NULL,
    secret bytea NOT NULL,
    -- Made by another extension's script, which a restore runs again.
    is_scripted boolean NOT NULL DEFAULT false,
    -- The fleet whose allocator is known to have this key.
    fleet  bigint
);
COMMENT ON TABLE idgen.keys IS 'The secrets behind opaque codes';

-- A dump of 0.1.0 sets these two.
CREATE SEQUENCE idgen.layout MINVALUE 0;
COMMENT ON SEQUENCE idgen.layout IS 'From 0.1.0: the layout of snowflake IDs, until idgen.state has it';

CREATE SEQUENCE idgen.mark MINVALUE 0;
COMMENT ON SEQUENCE idgen.mark IS 'From 0.1.0: the mark of snowflake IDs, until idgen.state has it';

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

CREATE FUNCTION idgen.is_since(writer xid, since bigint) RETURNS boolean STABLE
RETURN since IS NULL OR age(writer) <= age(since::text::xid);
COMMENT ON FUNCTION idgen.is_since IS 'Internal: whether a transaction is this one or a later one';
