SET TimeZone = 'UTC';
SET DateStyle = 'ISO';

-- A serial whose sequence is ahead of its rows, and an identity whose rows are ahead of its sequence.
CREATE TABLE serials (id bigserial PRIMARY KEY);
INSERT INTO serials DEFAULT VALUES;
SELECT setval('serials_id_seq', 700);
SELECT idgen_adopt('serials', 'id', 'segment');
INSERT INTO serials DEFAULT VALUES RETURNING id;

CREATE TABLE "Odd ""Name""" ("The Id" bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
INSERT INTO "Odd ""Name""" OVERRIDING SYSTEM VALUE VALUES (9000);
SELECT idgen_adopt('"Odd ""Name"""', 'The Id', ' Segment', 'it''s');
INSERT INTO "Odd ""Name""" DEFAULT VALUES RETURNING *;

-- A plain column of a partitioned table, with a foreign key that is too narrow at first.
CREATE TABLE parts (id bigint PRIMARY KEY) PARTITION BY HASH (id);
CREATE TABLE parts_0 PARTITION OF parts FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE TABLE lines (part integer UNIQUE REFERENCES parts);
CREATE TABLE notes (part integer);
CREATE TABLE notes_child (FOREIGN KEY (part) REFERENCES lines (part)) INHERITS (notes);
INSERT INTO parts VALUES (5);
SELECT fails($$SELECT idgen_adopt('parts', 'id', 'snowflake')$$);
ALTER TABLE lines ALTER COLUMN part TYPE bigint;
ALTER TABLE notes ALTER COLUMN part TYPE bigint;
SELECT fails($$SELECT idgen_adopt('parts_0', 'id', 'snowflake')$$);
SELECT pg_relation_filenode('parts_0') AS file \gset
SELECT idgen_adopt('parts', 'id', 'snowflake'), pg_relation_filenode('parts_0') = :file AS not_rewritten;
INSERT INTO parts_0 DEFAULT VALUES RETURNING id > snowflake_floor(now() - interval '1 hour') AS is_snowflake;

-- An integer column gets small blocks.
CREATE DOMAIN key AS integer;
CREATE TABLE narrow (id key);
INSERT INTO narrow VALUES (12);
SELECT fails($$SELECT idgen_adopt('narrow', 'id', 'snowflake')$$);
SELECT fails($$SELECT idgen_adopt('narrow', 'id', 'segment', 'serials')$$);
SELECT idgen_adopt('narrow', 'id', 'segment');
INSERT INTO narrow DEFAULT VALUES RETURNING id;
SELECT max_step FROM idgen.segments WHERE tag = 'narrow';
ALTER TABLE narrow ADD other bigint;
SELECT fails($$SELECT idgen_adopt('narrow', 'other', 'segment')$$);

CREATE TABLE odd (tiny smallint, full_up integer, far bigint, word text);
INSERT INTO odd VALUES (1, 2147483000, 9223372036854775807, 'x');
SELECT fails($$SELECT idgen_adopt('odd', 'tiny', 'segment')$$);
SELECT fails($$SELECT idgen_adopt('odd', 'full_up', 'segment')$$);
SELECT left(fails($$SELECT idgen_adopt('odd', 'far', 'snowflake')$$), 60);
UPDATE odd SET far = snowflake_floor(date_trunc('day', now()) + interval '31 days');
SELECT regexp_replace(fails($$SELECT idgen_adopt('odd', 'far', 'snowflake')$$), 'key \d+.*', 'key ...');
SELECT fails($$SELECT idgen_adopt('odd', 'word', 'segment')$$);
SELECT fails($$SELECT idgen_adopt('odd', 'FAR', 'segment')$$);
SELECT fails($$SELECT idgen_adopt('odd', 'far', 'uuid')$$);
SELECT fails($$SELECT idgen_adopt('odd', 'far', 'snowflake', 'odd')$$);
SELECT fails($$SELECT idgen_adopt('odd', NULL, 'segment')$$);
SELECT fails($$SELECT idgen_adopt('serials_id_seq', 'last_value', 'segment')$$);
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT fails($$SELECT idgen_adopt('odd', 'far', 'segment')$$);
ROLLBACK;
SELECT count(*) AS defaults_left_behind FROM pg_attrdef WHERE adrelid = 'odd'::regclass;

DROP TABLE serials, "Odd ""Name""", notes, notes_child, lines, parts, narrow, odd;
SELECT count(segment_drop(tag)) FROM (SELECT tag FROM idgen.segments) t;
