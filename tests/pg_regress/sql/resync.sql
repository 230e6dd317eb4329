SELECT segment_create('plain'), segment_create('it''s (odd)::text'), segment_create('short'), segment_create('coded');
CREATE DOMAIN lost AS bigint DEFAULT segment_next('lost');
CREATE TABLE loaded (
    id     bigint  DEFAULT snowflake_next(),
    plain  integer DEFAULT segment_next('plain'),
    worded varchar(30) DEFAULT segment_next('it''s (odd)::text'::varchar)::text,
    short  text    DEFAULT base62_encode(segment_next('short'), 4),
    coded  text    DEFAULT opaque_encode('link', segment_next('coded')),
    lost   lost,
    tagged text    DEFAULT 'INV-' || segment_next('plain')
) PARTITION BY LIST (plain);
CREATE TABLE loaded_rest PARTITION OF loaded DEFAULT;
SELECT segment_next('plain');
SELECT snowflake_next() + 4194304 * 50000::bigint AS ahead \gset
INSERT INTO loaded VALUES (:ahead, 500, '600', base62_encode(700, 4), opaque_encode('link', 800), 900, 'INV-1'),
                          (1, 1, 'none', 'summer', 'my-slug', 1, 'INV-2');

SELECT relation, column_name, generator, tag, nullif(highest_key, :ahead) AS highest_key FROM idgen_resync();
INSERT INTO loaded (tagged) VALUES ('') RETURNING id > :ahead AS above, plain, worded, base62_decode(short), opaque_decode('link', coded), lost;
ALTER TABLE loaded DROP COLUMN tagged;
SELECT * FROM idgen_resync();

INSERT INTO loaded (coded) VALUES (opaque_encode('link', 3000000000000));
SELECT fails('SELECT idgen_resync()');
TRUNCATE loaded;
INSERT INTO loaded (id) VALUES (9223372036854775807);
SELECT left(fails('SELECT idgen_resync()'), 60);

DROP TABLE loaded;
DROP DOMAIN lost;
SELECT count(segment_drop(tag)) FROM (SELECT tag FROM idgen.segments) t;
