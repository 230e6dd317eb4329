SELECT opaque_create('link', 7, '\x000102030405060708090a0b0c0d0e0f'), opaque_create('order'), opaque_create('other');
SELECT id, opaque_encode('link', id), opaque_decode('link', opaque_encode('link', id)) FROM unnest('{0, 1, 2, 3521614606207}'::bigint[]) id;
SELECT length(opaque_encode('order', 0)), opaque_decode('order', opaque_encode('order', 9223372036854775807));
SELECT opaque_encode('order', 1) <> opaque_encode('other', 1) AS keys_are_random, opaque_encode('link', NULL) IS NULL, opaque_decode(NULL, 'x') IS NULL;

-- As a default: distinct, and in no order.
SELECT segment_create('links');
CREATE TABLE links (code text COLLATE "C" PRIMARY KEY DEFAULT opaque_encode('link', segment_next('links')), n integer);
INSERT INTO links (n) SELECT generate_series(1, 10000);
SELECT abs(corr(n, rank)) < 0.05 AS uncorrelated FROM (SELECT n, rank() OVER (ORDER BY code) FROM links) t;
DROP TABLE links;
SELECT segment_drop('links');

-- A key that is rolled back is forgotten.
BEGIN;
SELECT opaque_create('brief');
SELECT length(opaque_encode('brief', 1));
ROLLBACK;
SELECT fails($$SELECT opaque_encode('brief', 1)$$);

SELECT opaque_create('wide', 20, '\x000102030405060708090a0b0c0d0e0f');
SELECT fails($$SELECT opaque_decode('wide', '00000000000000000000')$$);
SELECT fails($$SELECT opaque_create('link')$$);
SELECT fails($$SELECT opaque_create('x', 3)$$);
SELECT fails($$SELECT opaque_create('x', 7, 'hunter2')$$);
SELECT fails($$SELECT opaque_create(NULL)$$);
SELECT fails($$SELECT opaque_encode('link', 3521614606208)$$);
SELECT fails($$SELECT opaque_encode('link', -1)$$);
SELECT fails($$SELECT opaque_decode('link', 'abc')$$);
SELECT fails($$SELECT opaque_decode('link', 'abc-efg')$$);
SELECT fails($$UPDATE idgen.keys SET width = 8$$);
