-- IDs that name their shard, and partitions that go by the same remainder.

CREATE FUNCTION @extschema@.snowflake_next(shard_key bigint, shards integer) RETURNS bigint
SUPPORT idgen.plan_generator LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_next_routed_wrapper';
COMMENT ON FUNCTION @extschema@.snowflake_next(bigint, integer)
IS 'The next snowflake ID that leaves the same remainder as the key, when divided by shards';

CREATE FUNCTION @extschema@.segment_next(tag text, shard_key bigint, shards integer) RETURNS bigint
SUPPORT idgen.plan_generator LANGUAGE c AS 'MODULE_PATHNAME', 'segment_next_routed_wrapper';
COMMENT ON FUNCTION @extschema@.segment_next(text, bigint, integer)
IS 'The next value of a tag that leaves the same remainder as the key, when divided by shards';

CREATE FUNCTION idgen.modulo_hash(value bigint, seed bigint) RETURNS bigint
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'modulo_hash_wrapper';
COMMENT ON FUNCTION idgen.modulo_hash(bigint, bigint) IS 'Internal: the hash that partitioning turns back into the value';

CREATE FUNCTION idgen.modulo_hash(value integer, seed bigint) RETURNS bigint
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'narrow_modulo_hash_wrapper';
COMMENT ON FUNCTION idgen.modulo_hash(integer, bigint) IS 'Internal: the hash that partitioning turns back into the value';

CREATE FUNCTION idgen.modulo_hash(value smallint, seed bigint) RETURNS bigint
IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'narrow_modulo_hash_wrapper';
COMMENT ON FUNCTION idgen.modulo_hash(smallint, bigint) IS 'Internal: the hash that partitioning turns back into the value';

-- Only partitioning uses function 2. A hash join may take function 1 from here, so that one is the usual.
CREATE OPERATOR CLASS idgen.modulo_ops FOR TYPE bigint USING hash AS
    OPERATOR 1 =, FUNCTION 1 hashint8(bigint), FUNCTION 2 idgen.modulo_hash(bigint, bigint);
COMMENT ON OPERATOR CLASS idgen.modulo_ops USING hash IS 'Makes hash partitioning put a bigint in remainder value % modulus';

CREATE OPERATOR CLASS idgen.integer_modulo_ops FOR TYPE integer USING hash FAMILY idgen.modulo_ops AS
    OPERATOR 1 =, FUNCTION 1 hashint4(integer), FUNCTION 2 idgen.modulo_hash(integer, bigint);
COMMENT ON OPERATOR CLASS idgen.integer_modulo_ops USING hash IS 'Makes hash partitioning put an integer in remainder value % modulus';

CREATE OPERATOR CLASS idgen.smallint_modulo_ops FOR TYPE smallint USING hash FAMILY idgen.modulo_ops AS
    OPERATOR 1 =, FUNCTION 1 hashint2(smallint), FUNCTION 2 idgen.modulo_hash(smallint, bigint);
COMMENT ON OPERATOR CLASS idgen.smallint_modulo_ops USING hash IS 'Makes hash partitioning put a smallint in remainder value % modulus';

-- These let a comparison with another width prune.
ALTER OPERATOR FAMILY idgen.modulo_ops USING hash ADD
    OPERATOR 1 = (bigint, integer), OPERATOR 1 = (integer, bigint), OPERATOR 1 = (bigint, smallint), OPERATOR 1 = (smallint, bigint),
    OPERATOR 1 = (integer, smallint), OPERATOR 1 = (smallint, integer);
COMMENT ON OPERATOR FAMILY idgen.modulo_ops USING hash IS 'Hash partitioning by remainder';
