CREATE ROLE regress_app;
CREATE ROLE regress_monitor IN ROLE pg_monitor;
SELECT segment_create('orders');
CREATE TABLE orders (id bigint DEFAULT snowflake_next(), number bigint DEFAULT segment_next('orders'));
GRANT SELECT, INSERT ON orders TO regress_app;
CREATE SCHEMA app AUTHORIZATION regress_app;

-- The right to insert is enough, and the caller's search_path does not reach idgen's own SQL.
SET ROLE regress_app;
CREATE FUNCTION app.trap(text, text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE 'ran as %', current_user; END $$;
CREATE OPERATOR app.= (LEFTARG = text, RIGHTARG = text, FUNCTION = app.trap);
SET search_path = app, pg_catalog, public;
INSERT INTO orders DEFAULT VALUES RETURNING number, snowflake_node(id);
SELECT current_user, current_setting('search_path');
RESET search_path;

SELECT fails(statement) FROM unnest(ARRAY[
    $$SELECT segment_create('x')$$, $$SELECT segment_alter('orders', 1)$$, $$SELECT segment_advance('orders', 1)$$,
    $$SELECT segment_drop('orders')$$, $$SELECT opaque_create('x')$$, $$SELECT opaque_encode('link', 1)$$,
    $$SELECT opaque_decode('link', '0000000')$$, $$SELECT * FROM idgen.keys$$, $$SELECT idgen.serve(1, '')$$,
    $$SELECT idgen.unpin(1)$$, $$SELECT idgen.forget_mark()$$, $$SELECT idgen.snowflake_advance(1)$$,
    $$SELECT idgen_adopt('orders', 'id', 'segment')$$, $$SELECT idgen_resync()$$, $$SELECT idgen_status()$$,
    $$SELECT idgen_adopt_schema('app')$$, $$SELECT idgen_revert('orders', 'id')$$, $$SELECT idgen_revert_schema('app')$$,
    $$SELECT * FROM idgen.columns$$, $$SELECT setval('idgen.mark', 0)$$,
    $$SELECT idgen.recover()$$, $$SELECT idgen.change_fleet()$$, $$SELECT * FROM idgen.members$$, $$SELECT idgen.forget_layout()$$,
    $$SELECT segment_reserve('orders', 1)$$, $$SELECT idgen.scope_advance('orders', 'a', 1)$$, $$SELECT * FROM idgen.scopes$$
]) statement;
-- The hint names no other tag.
SELECT fails($$SELECT segment_next('ORDERS')$$);
RESET ROLE;

-- Each right can be granted on its own.
GRANT EXECUTE ON FUNCTION segment_create, segment_advance, segment_drop, opaque_encode, idgen_adopt TO regress_app;
SET ROLE regress_app;
CREATE TABLE app.mine (id bigserial);
SELECT idgen_adopt('app.mine', 'id', 'segment'), segment_next('mine'), opaque_encode('link', 1);
DROP TABLE app.mine;
SELECT segment_drop('mine');
SELECT fails($$SELECT idgen_adopt('orders', 'number', 'segment')$$);

SET ROLE regress_monitor;
SELECT * FROM idgen.segment_status;
SELECT jsonb_pretty(idgen_status() - '{version, clock_lead_ms, mark, tags_cached}'::text[]);
SELECT count(*) FROM idgen.nodes;
SELECT count(*) FROM idgen.members;
SELECT column_name, generator, tag, used > 0 AS is_used FROM idgen.columns;
SELECT fails('SELECT * FROM idgen.keys');
RESET ROLE;

SELECT idgen.unpin(7), idgen.describe_tag('orders');
SELECT fails($$SELECT idgen.serve(999, '')$$);
SELECT fails($$SELECT idgen.serve(3, 'nonsense')$$);

SET client_min_messages = warning;
DROP OWNED BY regress_app CASCADE;
DROP ROLE regress_app, regress_monitor;
DROP TABLE orders;
DROP EXTENSION idgen;
SELECT to_regnamespace('idgen') IS NULL AS gone;
