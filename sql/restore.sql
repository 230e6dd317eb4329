-- How the catalog is dumped, restored and replicated, and kept from manual edits.

CREATE FUNCTION idgen.is_own_write() RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'is_own_write_wrapper';
COMMENT ON FUNCTION idgen.is_own_write IS 'Internal: whether idgen itself is running the current statement';

CREATE FUNCTION idgen.refuse_edit() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE feature_not_supported USING
        MESSAGE = format('cannot %s idgen.%I directly', lower(TG_OP), TG_TABLE_NAME), HINT = TG_ARGV[0];
END $$;
COMMENT ON FUNCTION idgen.refuse_edit IS 'Internal: refuses manual changes to the catalog';

-- A dump of 0.1.0 brings a sequence for each tag. OWNED BY drops it with the catalog.
CREATE FUNCTION idgen.attach_counter(counter text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
BEGIN
    EXECUTE format($sql$
        CREATE SEQUENCE IF NOT EXISTS idgen.%1$I MINVALUE 0;
        ALTER SEQUENCE idgen.%1$I OWNER TO %2$s;
        ALTER SEQUENCE idgen.%1$I OWNED BY idgen.segments.counter;
        SELECT idgen.revoke_all('pg_class'::regclass, 'idgen.%1$I'::regclass);
        GRANT SELECT ON SEQUENCE idgen.%1$I TO pg_database_owner
    $sql$, counter, (SELECT relowner::regrole FROM pg_class WHERE oid = 'idgen.segments'::regclass));
END $$;
COMMENT ON FUNCTION idgen.attach_counter IS 'Internal: ties a sequence of 0.1.0 to the catalog';

-- As a replica, so that no event trigger runs under this search_path.
CREATE FUNCTION idgen.drop_counter(counter text) RETURNS void STRICT LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET client_min_messages = warning SET session_replication_role = replica AS $$
BEGIN
    EXECUTE format('DROP SEQUENCE IF EXISTS idgen.%I', counter);
END $$;
COMMENT ON FUNCTION idgen.drop_counter IS 'Internal: drops a sequence of 0.1.0';

CREATE FUNCTION idgen.restore_tag() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idgen.attach_counter(NEW.counter);
    RETURN NULL;
END $$;
COMMENT ON FUNCTION idgen.restore_tag IS 'Internal: attaches the sequence of a tag from 0.1.0';

CREATE FUNCTION idgen.read_counter(counter text, OUT value bigint, OUT is_set boolean)
STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('SELECT last_value, is_called FROM idgen.%I', counter) INTO value, is_set;
    -- Rolling back gives up the lock, of which there may be more than PostgreSQL has room for.
    RAISE no_data_found;
EXCEPTION WHEN no_data_found OR undefined_table THEN
    RETURN;
END $$;
COMMENT ON FUNCTION idgen.read_counter IS 'Internal: reads a sequence of 0.1.0';

CREATE FUNCTION idgen.is_replicated_write() RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'is_replicated_write_wrapper';
COMMENT ON FUNCTION idgen.is_replicated_write IS 'Internal: whether logical replication is running the current statement';

CREATE FUNCTION idgen.state_for_dump() RETURNS idgen.state LANGUAGE c AS 'MODULE_PATHNAME', 'state_for_dump_wrapper';
COMMENT ON FUNCTION idgen.state_for_dump IS 'Internal: the row of idgen.state with every skip that it owes';

CREATE FUNCTION idgen.merge_state(idgen.state) RETURNS boolean STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'merge_state_wrapper';
COMMENT ON FUNCTION idgen.merge_state IS 'Internal: takes in a restored row of idgen.state';

CREATE FUNCTION idgen.merge_seat(idgen.seat) RETURNS boolean STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'merge_seat_wrapper';
COMMENT ON FUNCTION idgen.merge_seat IS 'Internal: takes in a restored row of idgen.seat';

CREATE FUNCTION idgen.merge_counter(idgen.counters) RETURNS boolean STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'merge_counter_wrapper';
COMMENT ON FUNCTION idgen.merge_counter IS 'Internal: raises a counter to a restored one, and says whether it exists';

CREATE FUNCTION idgen.note_restore(has_members boolean) RETURNS void STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'note_restore_wrapper';
COMMENT ON FUNCTION idgen.note_restore IS 'Internal: records that rows are being restored';

CREATE FUNCTION idgen.finish_script(has_served boolean) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'finish_script_wrapper';
COMMENT ON FUNCTION idgen.finish_script IS 'Internal: the last step of the install and upgrade scripts';

-- A restored row may meet one that is here already: the database can be in use, members can be
-- reporting, and another extension's script makes its tags and keys again. The two are merged.
CREATE FUNCTION idgen.restore_row() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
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
COMMENT ON FUNCTION idgen.restore_row IS 'Internal: merges a restored row with one that is here already';

CREATE FUNCTION idgen.has_tag(tag text) RETURNS boolean STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'has_tag_wrapper';
COMMENT ON FUNCTION idgen.has_tag IS 'Internal: whether this database has a tag, by its index whatever the statistics say';

CREATE TRIGGER restore_tag AFTER INSERT ON idgen.segments
FOR EACH ROW WHEN (NEW.counter IS NOT NULL) EXECUTE FUNCTION idgen.restore_tag();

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
        ('idgen.counters', 'Use segment_advance() or segment_drop().'),
        ('idgen.state', 'idgen maintains it.'),
        ('idgen.roster', 'Use idgen.retire() to take a member off the list.'),
        ('idgen.seat', 'idgen maintains it.')
    LOOP
        -- A dump reads the state through a function, so that it misses no skip however soon it comes.
        PERFORM pg_extension_config_dump(relation::regclass, CASE relation
            WHEN 'idgen.state' THEN 'WHERE false UNION ALL SELECT * FROM idgen.state_for_dump() WHERE name IS NOT NULL' ELSE '' END);
        EXECUTE format('CREATE TRIGGER refuse_edit BEFORE UPDATE OR DELETE OR TRUNCATE ON %s FOR EACH STATEMENT
            WHEN (NOT idgen.is_own_write() AND pg_trigger_depth() = 0) EXECUTE FUNCTION idgen.refuse_edit(%L)', relation, hint);
        CONTINUE WHEN relation = 'idgen.floors';
        EXECUTE format('
            CREATE TRIGGER restore_row BEFORE INSERT ON %1$s FOR EACH ROW WHEN (NOT idgen.is_own_write()) EXECUTE FUNCTION idgen.restore_row();
            CREATE TRIGGER restore BEFORE INSERT ON %1$s FOR EACH STATEMENT WHEN (NOT idgen.is_own_write()) EXECUTE FUNCTION idgen.restore_row();
            ALTER TABLE %1$s ENABLE ALWAYS TRIGGER restore_row, ENABLE ALWAYS TRIGGER restore', relation);
        CONTINUE WHEN relation NOT IN ('idgen.nodes', 'idgen.roster');
        -- These rows make the database a copy of an allocator. No rollback undoes that, so it waits for the commit.
        -- Members may be reporting to a subscriber already, so the publisher's updates to them are dropped.
        EXECUTE format('
            CREATE CONSTRAINT TRIGGER restore_fleet AFTER INSERT ON %1$s INITIALLY DEFERRED
            FOR EACH ROW WHEN (NOT idgen.is_own_write()) EXECUTE FUNCTION idgen.restore_row();
            CREATE TRIGGER keep_own BEFORE UPDATE ON %1$s FOR EACH ROW WHEN (idgen.is_replicated_write()) EXECUTE FUNCTION idgen.restore_row();
            ALTER TABLE %1$s ENABLE ALWAYS TRIGGER restore_fleet, ENABLE ALWAYS TRIGGER keep_own', relation);
    END LOOP;
END $$;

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
