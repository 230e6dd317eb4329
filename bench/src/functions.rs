//! Every function that runs once a row, its peers, and the values to call them on.

use idgen_tests::Server;
use idgen_tests::sandbox::has_extension;

pub const ROWS: usize = 100_000;

/// A name, a call on `n`, and the column of the inputs that is `n`.
pub type Function = (&'static str, &'static str, &'static str);

/// Those that are timed beside the last release.
pub const RELEASED: [Function; 22] = [
    ("segment_next", "segment_next('t')", "number"),
    ("snowflake_next", "snowflake_next()", "number"),
    ("uuid7_next", "uuid7_next()", "number"),
    ("ulid_next", "ulid_next()", "number"),
    ("base62_encode", "base62_encode(n)", "number"),
    ("base62_decode", "base62_decode(n)", "code"),
    ("opaque_encode, width 7", "opaque_encode('short', n)", "short"),
    ("opaque_decode, width 7", "opaque_decode('short', n)", "opaque7"),
    ("opaque_encode, width 11", "opaque_encode('long', n)", "number"),
    ("opaque_decode, width 11", "opaque_decode('long', n)", "opaque11"),
    ("opaque_encode, width 22", "opaque_encode('wide', n)", "number"),
    ("snowflake_time", "snowflake_time(n)", "number"),
    ("snowflake_node", "snowflake_node(n)", "number"),
    ("snowflake_sequence", "snowflake_sequence(n)", "number"),
    ("snowflake_floor", "snowflake_floor(n)", "at"),
    ("snowflake_decode", "snowflake_decode(n, '2026-01-01 00:00+00')", "number"),
    ("uuid7_time", "uuid7_time(n)", "uuid"),
    ("ulid_time", "ulid_time(n)", "ulid"),
    ("ulid_to_uuid", "ulid_to_uuid(n)", "ulid"),
    ("ulid_from_uuid", "ulid_from_uuid(n)", "uuid"),
    ("nextval", "nextval('plain')", "number"),
    ("nextval, CACHE 1000", "nextval('cached')", "number"),
];

pub const NEW: [Function; 10] = [
    ("segment_next, routed", "segment_next('t', n, 16)", "number"),
    ("snowflake_next, routed", "snowflake_next(n, 16)", "number"),
    ("segment_next, scoped", "segment_next('t', 'acme')", "number"),
    ("segment_reserve of 1,000", "segment_reserve('ranges', 1000)", "number"),
    ("nextval, adopted", "nextval('adopted.s')", "number"),
    ("snowflake_compose", "snowflake_compose(n, 5, 7)", "at"),
    ("uuid7_next(at)", "uuid7_next(n)", "at"),
    ("ulid_next(at)", "ulid_next(n)", "at"),
    ("uuid7_floor", "uuid7_floor(n)", "at"),
    ("ulid_floor", "ulid_floor(n)", "at"),
];

/// By the extension that has them.
const PEERS: [(&str, &[Function]); 4] = [
    (
        "snowflake",
        &[
            ("pgEdge nextval", "snowflake.nextval('edge')", "number"),
            ("pgEdge get_epoch", "snowflake.get_epoch(n)", "number"),
            ("pgEdge get_node", "snowflake.get_node(n)", "number"),
            ("pgEdge get_count", "snowflake.get_count(n)", "number"),
        ],
    ),
    ("base62", &[("adjust encode", "n::bigbase62::text", "number"), ("adjust decode", "n::bigbase62::bigint", "code")]),
    (
        "permuteseq",
        &[
            ("permuteseq encrypt, width 7", "range_encrypt_element(n, 0, 3521614606207, 123456789012345)", "short"),
            ("permuteseq decrypt, width 7", "range_decrypt_element(n, 0, 3521614606207, 123456789012345)", "short"),
            (
                "permuteseq encrypt, width 11",
                "range_encrypt_element(n, 0, 9223372036854775806, 123456789012345)",
                "number",
            ),
            (
                "permuteseq decrypt, width 11",
                "range_decrypt_element(n, 0, 9223372036854775806, 123456789012345)",
                "number",
            ),
        ],
    ),
    (
        "pg_uuidv7",
        &[
            ("pg_uuidv7 generate", "uuid_generate_v7()", "number"),
            ("pg_uuidv7 time", "uuid_v7_to_timestamptz(n)", "uuid"),
        ],
    ),
];

/// Makes the tables `small` and `large`, and all that the calls name.
pub fn prepare(server: &Server) {
    server.sql(
        "SELECT segment_create('t'), segment_create('ranges'), opaque_create('short', 7), opaque_create('long'), opaque_create('wide', 22);
         CREATE SEQUENCE plain; CREATE SEQUENCE cached CACHE 1000; CREATE SEQUENCE edge; SELECT setseed(0.5)",
    );
    for (table, highest) in [("small", "1e4"), ("large", "9e18")] {
        server.sql(&format!(
            "CREATE TABLE {table} AS
             SELECT number, short, base62_encode(number) AS code, opaque_encode('short', short) AS opaque7, opaque_encode('long', number) AS opaque11,
                    snowflake_time(number) AS at, uuid7_next() AS uuid, ulid_next() AS ulid
             FROM (SELECT (random() * {highest})::bigint AS number, (random() * least({highest}, 3e12))::bigint AS short FROM generate_series(1, {ROWS})) t"
        ));
    }
    server.sql("VACUUM (FREEZE, ANALYZE)");
}

pub fn adopt(server: &Server) {
    server.sql("CREATE SCHEMA adopted; CREATE SEQUENCE adopted.s; SELECT idgen_adopt_schema('adopted')");
}

pub fn peers(server: &Server) -> Vec<Function> {
    let mut found = vec![("gen_random_uuid", "gen_random_uuid()", "number")];
    found.extend((server.number("SHOW server_version_num") >= 180_000).then_some(("uuidv7", "uuidv7()", "number")));
    for (extension, functions) in PEERS {
        if has_extension(extension) {
            server.sql(&format!("CREATE EXTENSION {extension}"));
            found.extend(functions);
        } else {
            println!("Skipped, since this PostgreSQL lacks it: {extension}.");
        }
    }
    found
}

/// As many rows as take a moment, and as a burst of snowflakes may borrow time for.
pub fn rows_for(server: &Server, (_, call, input): Function) -> usize {
    let mut session = server.connect();
    let probe = crate::cost::query(call, &format!("(SELECT {input} AS n FROM large LIMIT 500) t"));
    let [_, taken] = [(); 2].map(|()| crate::seconds(|| drop(session.sql(&probe))));
    let most = if call.starts_with("snowflake_next(n") { ROWS / 8 } else { ROWS };
    ((0.04 / taken * 500.0) as usize).clamp(1000, most)
}
