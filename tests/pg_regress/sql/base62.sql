SELECT n, base62_encode(n), base62_encode(n, 11), base62_decode(base62_encode(n, 255)) = n AS round_trip
FROM unnest('{0, 61, 62, 2147483647, 9223372036854775807}'::bigint[]) n;
SELECT base62_encode(NULL) IS NULL, base62_encode(1, NULL) IS NULL, base62_decode(NULL) IS NULL;

-- Padded, and under COLLATE "C", it sorts as the numbers do.
SELECT array_agg(n ORDER BY n) = array_agg(n ORDER BY base62_encode(n, 11) COLLATE "C") AS sorts
FROM (SELECT (1.01 ^ i)::bigint FROM generate_series(1, 4300) i) t (n);

SELECT fails($$SELECT base62_encode(-1)$$);
SELECT fails($$SELECT base62_encode(3844, 2)$$);
SELECT fails($$SELECT base62_encode(1, 0)$$);
SELECT fails($$SELECT base62_encode(1, 2147483647)$$);
SELECT fails($$SELECT base62_decode('')$$);
SELECT fails($$SELECT base62_decode('abc ')$$);
SELECT fails($$SELECT base62_decode('１２')$$);
SELECT fails($$SELECT base62_decode('AzL8n0Y58m8')$$);
SELECT fails($$SELECT base62_decode(repeat('0', 10000000))$$);
