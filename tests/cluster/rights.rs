//! Adoption gives no role anything that it lacked, and takes nothing away.

use idgen_tests::programs::compare_script;
use idgen_tests::sandbox::has_extension;
use idgen_tests::server::LOCAL;
use idgen_tests::{HandDriven, Server, Session};
use serde_json::json;

const DENIED: &str = "42501";
const RIGHTS: [&str; 3] = ["SELECT", "USAGE", "UPDATE"];
const TO_DRAW: &[&str] = &["USAGE", "UPDATE"];
const TO_MOVE: &[&str] = &["UPDATE"];

/// `app` and `other` may create in `public`, which is not adopted yet.
fn with_roles(settings: &[&str]) -> Server {
    let server = Server::start(&[&[LOCAL], settings].concat());
    server.sql("CREATE ROLE app; CREATE ROLE other; GRANT CREATE ON SCHEMA public TO app, other");
    server
}

fn acting_as(server: &Server, role: &str) -> Session {
    let mut session = server.connect();
    session.sql(&format!("SET SESSION AUTHORIZATION {role}"));
    session
}

#[track_caller]
fn adopt(server: &Server) {
    assert_eq!(server.sql("SELECT sequence, detail FROM idgen_adopt_schema('public') WHERE outcome = 'skipped'"), "");
}

#[test]
fn each_right_on_a_sequence_allows_what_it_allows_on_a_plain_one() {
    let uses: [(&str, &[&str]); 10] = [
        ("SELECT nextval('orders_id_seq')", TO_DRAW),
        ("INSERT INTO orders DEFAULT VALUES RETURNING id", TO_DRAW),
        ("COPY orders (k) FROM STDIN\n1", TO_DRAW),
        ("SELECT setval('orders_id_seq', 1000)", TO_MOVE),
        ("SELECT currval('orders_id_seq')", &["USAGE", "SELECT"]),
        ("SELECT lastval()", &["USAGE", "SELECT"]),
        ("SELECT last_value FROM orders_id_seq", &["SELECT"]),
        ("EXECUTE position", &["SELECT"]),
        ("SELECT 1 / count(last_value) FROM pg_sequences WHERE sequencename = 'orders_id_seq'", &["USAGE", "SELECT"]),
        ("ALTER SEQUENCE orders_id_seq RESTART 2000", &[]),
    ];
    let mut script = String::from("PREPARE position AS SELECT last_value FROM orders_id_seq;\n");
    for right in RIGHTS.map(Some).into_iter().chain([None]) {
        script += "RESET ROLE; REVOKE ALL ON orders_id_seq FROM app; SELECT nextval('orders_id_seq');\n";
        script.extend(right.map(|right| format!("GRANT {right} ON orders_id_seq TO app;\n")));
        script += "SET ROLE app;\n";
        for (statement, allowing) in uses {
            let is_allowed = right.is_some_and(|right| allowing.contains(&right));
            script += &format!("{}{statement};\n", if is_allowed { "" } else { "! " });
        }
    }
    compare_script("CREATE TABLE orders (id serial, k integer)", &script);
}

#[test]
fn a_view_lends_its_owners_right_to_read_a_position_and_an_identity_needs_none() {
    compare_script(
        "CREATE TABLE strict (id integer GENERATED ALWAYS AS IDENTITY, k integer);
         CREATE VIEW lent AS SELECT last_value FROM strict_id_seq;
         CREATE VIEW own WITH (security_invoker) AS SELECT last_value FROM strict_id_seq",
        "SET ROLE app;
         INSERT INTO strict DEFAULT VALUES RETURNING id;
         COPY strict (k) FROM STDIN\n1;
         ! SELECT nextval('strict_id_seq');
         TABLE lent;
         ! TABLE own;
         ! TRUNCATE strict RESTART IDENTITY;
         TRUNCATE strict",
    );
}

#[test]
fn copy_into_an_adopted_table_checks_columns_files_and_row_security() {
    compare_script(
        "CREATE TABLE t (id integer GENERATED ALWAYS AS IDENTITY, k integer, hidden integer);
         REVOKE ALL ON t FROM app",
        "SET ROLE app;
         ! COPY t (k) FROM STDIN\n1;
         RESET ROLE; GRANT INSERT (k) ON t TO app; SET ROLE app;
         COPY t (k) FROM STDIN\n1;
         ! COPY t (k, hidden) FROM STDIN\n1\t1;
         ! COPY t (k) FROM PROGRAM 'echo 1';
         COPY t (k) FROM '/dev/null';
         RESET ROLE; GRANT INSERT ON t TO pg_monitor; SET ROLE pg_monitor;
         ! COPY t (k) FROM '/dev/null';
         RESET ROLE; ALTER TABLE t ENABLE ROW LEVEL SECURITY; SET ROLE app;
         ! COPY t (k) FROM STDIN\n1;
         RESET ROLE;
         COPY t (k) FROM PROGRAM 'echo 1'",
    );
}

#[test]
fn an_adopted_sequences_tag_takes_its_rights_by_every_function() {
    let server = with_roles(&[]);
    server.sql("CREATE TABLE pay (id integer GENERATED ALWAYS AS IDENTITY); SELECT segment_create('open')");
    adopt(&server);
    server.sql("GRANT EXECUTE ON FUNCTION segment_reserve, segment_advance TO app");
    let mut app = acting_as(&server, "app");
    app.sql(
        "CREATE TEMPORARY TABLE own (id bigint DEFAULT segment_next('pay'), k integer);
         PREPARE draw AS SELECT segment_next('pay')",
    );
    let uses = [
        ("SELECT segment_next('pay')", TO_DRAW),
        ("SELECT segment_next(tag) FROM unnest(ARRAY['open', 'pay']) tag", TO_DRAW),
        ("SELECT segment_next('pay', 0, 16)", TO_DRAW),
        ("SELECT segment_next('pay', 'scope')", TO_DRAW),
        ("SELECT segment_reserve('pay', 10)", TO_DRAW),
        ("SELECT idgen.nextval('pay_id_seq')", TO_DRAW),
        ("SELECT idgen.nextval('pay_id_seq', 'pay')", TO_DRAW),
        ("SELECT idgen.identity_always('pay_id_seq', 'pay')", TO_DRAW),
        ("SELECT idgen.identity_by_default('pay_id_seq', 'pay')", TO_DRAW),
        ("INSERT INTO own DEFAULT VALUES", TO_DRAW),
        ("EXECUTE draw", TO_DRAW),
        ("SELECT segment_advance('pay', 5000)", TO_MOVE),
        ("SELECT setval('pay_id_seq', 9000)", TO_MOVE),
    ];
    let mut wrong = Vec::new();
    // The last round shows that a session does not keep a right that it has used.
    for right in [None].into_iter().chain(RIGHTS.map(Some)).chain([None]) {
        server.sql("REVOKE ALL ON pay_id_seq FROM app");
        if let Some(right) = right {
            server.sql(&format!("GRANT {right} ON pay_id_seq TO app"));
        }
        let mut outcomes =
            Vec::from(uses.map(|(statement, allowing)| (statement, allowing, app.try_sql(statement).err())));
        outcomes.push(("COPY", TO_DRAW, app.copy("own (k)", "1\n").err()));
        for (statement, allowing, refusal) in outcomes {
            let expected = if right.is_some_and(|right| allowing.contains(&right)) { None } else { Some(DENIED) };
            if refusal.as_ref().map(|refusal| &refusal.0[..5]) != expected {
                wrong.push(format!("{statement}, with {right:?}: {refusal:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(app.number("SELECT segment_next('open')") > 0);
}

/// `handmade` is an administrator's tag. `invoices` is that of a sequence of `other`, whose name is free again.
fn with_others_tags() -> Server {
    let server = with_roles(&[]);
    server.sql("SELECT segment_create('handmade')");
    adopt(&server);
    acting_as(&server, "other").sql(
        "CREATE TABLE invoices (id bigserial); ALTER TABLE invoices RENAME TO bills;
         ALTER SEQUENCE invoices_id_seq RENAME TO bills_id_seq",
    );
    assert_eq!(server.sql("SELECT tag FROM idgen.columns"), "invoices");
    server
}

/// Any of the statements may be refused, but neither tag may give a value or move.
#[track_caller]
fn assert_tags_stay(server: &Server, session: &mut Session, statements: &[String]) {
    let draw = "SELECT segment_next('handmade'), nextval('bills_id_seq')";
    let before = server.sql(draw);
    let outcomes: Vec<_> = statements.iter().map(|statement| (statement, session.try_sql(statement))).collect();
    let next: Vec<_> = before.split('|').map(|value| (value.parse::<i64>().unwrap() + 1).to_string()).collect();
    assert_eq!(server.sql(draw), next.join("|"), "{outcomes:#?}");
}

fn draw_and_move(sequence: &str) -> [String; 3] {
    [
        format!("SELECT nextval('{sequence}')"),
        format!("SELECT setval('{sequence}', 4000000000)"),
        format!("ALTER SEQUENCE {sequence} RESTART 5000000000"),
    ]
}

#[test]
fn a_new_sequence_gets_a_tag_of_its_own_whatever_its_name() {
    let server = with_others_tags();
    let mut app = acting_as(&server, "app");
    for name in ["handmade", "invoices"] {
        app.sql(&format!("CREATE TABLE {name} (id bigserial)"));
        assert_tags_stay(&server, &mut app, &draw_and_move(&format!("{name}_id_seq")));
        assert_eq!(app.number(&format!("INSERT INTO {name} DEFAULT VALUES RETURNING id")), 5_000_000_000);
    }
    assert_eq!(server.sql("SELECT count(DISTINCT tag) FROM idgen.columns WHERE generator = 'segment'"), "3");
    // Nor does the tag that goes with a dropped table turn out to be the other one.
    assert_tags_stay(&server, &mut app, &["DROP TABLE handmade, invoices".into()]);
    assert_eq!(acting_as(&server, "other").sql("SELECT setval('bills_id_seq', 70), nextval('bills_id_seq')"), "70|71");
}

#[test]
fn a_sequence_does_not_get_a_tag_from_the_default_of_its_column() {
    let server = with_others_tags();
    let mut app = acting_as(&server, "app");
    for tag in ["handmade", "invoices"] {
        let creations = [
            format!("CREATE TABLE by_{tag} (id bigint DEFAULT segment_next('{tag}'))"),
            format!("CREATE SEQUENCE owned_{tag} OWNED BY by_{tag}.id"),
            format!("CREATE SEQUENCE named_{tag}"),
            format!("CREATE TABLE naming_{tag} (id bigint DEFAULT idgen.nextval('named_{tag}', '{tag}'))"),
            format!("INSERT INTO naming_{tag} DEFAULT VALUES"),
        ];
        let uses = [format!("owned_{tag}"), format!("named_{tag}")].map(|sequence| draw_and_move(&sequence));
        assert_tags_stay(&server, &mut app, &[&creations[..], &uses.concat()].concat());
        assert_eq!(app.number(&format!("SELECT nextval('named_{tag}')")), 5_000_000_000);
    }
    assert!(app.number("INSERT INTO by_handmade DEFAULT VALUES RETURNING id") > 0);
}

#[test]
fn the_databases_owner_cannot_label_a_sequence_with_anothers_tag() {
    let server = with_others_tags();
    server.sql("ALTER DATABASE postgres OWNER TO app");
    let mut app = acting_as(&server, "app");
    app.sql("CREATE SCHEMA own; CREATE SEQUENCE own.s");
    let label = server.sql("SELECT label FROM pg_seclabel WHERE objoid = 'bills_id_seq'::regclass");
    let labelling =
        |tag: &str| format!("SECURITY LABEL FOR idgen ON SEQUENCE own.s IS '{}'", label.replace("invoices", tag));
    for tag in ["handmade", "invoices"] {
        assert_tags_stay(&server, &mut app, &[&[labelling(tag)][..], &draw_and_move("own.s")].concat());
    }
    // Restoring its own dump takes that much.
    app.sql(&format!("DROP SEQUENCE own.s; CREATE SEQUENCE own.s; {}", labelling("own.s")));
}

#[test]
fn a_users_code_runs_as_that_user_and_restricted_when_a_superuser_adopts_widens_or_reverts() {
    let server = with_roles(&[]);
    acting_as(&server, "app").sql(
        "CREATE FUNCTION witness() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
             BEGIN
                 CREATE TEMPORARY TABLE unrestricted (); DROP TABLE unrestricted;
                 RAISE LOG 'checked by % for %, freely', current_user, session_user;
             EXCEPTION WHEN insufficient_privilege THEN
                 RAISE LOG 'checked by % for %, restricted', current_user, session_user;
             END;
             RETURN true;
         END $$;
         CREATE DOMAIN checked AS integer CHECK (public.witness());
         CREATE TABLE t (id serial PRIMARY KEY, other bigint DEFAULT nextval('t_id_seq') + cardinality('{1}'::checked[]));
         CREATE VIEW v AS SELECT id, '{1}'::checked[] AS list FROM t;
         CREATE MATERIALIZED VIEW m AS SELECT id::checked FROM t;
         INSERT INTO t DEFAULT VALUES",
    );
    assert!(server.log().contains("checked by app for app, freely"));
    adopt(&server);
    server.sql("SELECT idgen.widen('t', 'id')");
    server.sql("SELECT idgen_resync()");
    server.sql("SELECT idgen_revert_schema('public')");
    let log = server.log();
    let checks: Vec<_> =
        log.lines().filter(|line| line.contains("checked by") && line.contains("for postgres")).collect();
    // Filling the materialized view again runs the check, if nothing else does.
    assert!(
        !checks.is_empty() && checks.iter().all(|line| line.contains("by app for postgres, restricted")),
        "{checks:#?}"
    );
}

#[test]
fn a_default_keeps_its_function_when_another_role_has_made_a_closer_match() {
    let server = with_roles(&[]);
    let mut app = acting_as(&server, "app");
    app.sql(
        "CREATE TABLE t (id serial, code text DEFAULT concat('n'::text, nextval('t_id_seq')));
         CREATE VIEW v AS SELECT concat('n'::text, id::bigint) FROM t",
    );
    acting_as(&server, "other").sql("CREATE FUNCTION concat(text, bigint) RETURNS text RETURN 'rebound'");
    assert_eq!(app.sql("SELECT concat('n'::text, 1::bigint)"), "rebound");
    for change in ["idgen_adopt_schema('public')", "idgen.widen('t', 'id')", "idgen_revert_schema('public')"] {
        server.sql(&format!("SELECT {change}"));
        assert_eq!(app.sql("INSERT INTO t DEFAULT VALUES RETURNING code = 'n' || id + 1"), "t", "{change}");
        assert_eq!(app.sql("SELECT DISTINCT left(concat, 1) FROM v"), "n", "{change}");
    }
}

#[test]
fn a_backslash_in_a_name_is_harmless_without_standard_conforming_strings() {
    let server = with_roles(&["standard_conforming_strings = off"]);
    let [serial, plain] = [r#""a\'b""#, r#""c\'d\""#];
    let mut session = server.connect();
    session.sql(&format!("CREATE TABLE {serial} (id serial); CREATE TABLE {plain} (id bigint)"));
    adopt(&server);
    session.sql(&format!("SELECT idgen_adopt($${plain}$$, 'id', 'segment'), idgen.widen($${serial}$$, 'id')"));
    assert_eq!(session.sql("SELECT tag FROM idgen.columns ORDER BY 1"), "a\\'b\nc\\'d\\");
    let insert = [serial, plain].map(|table| format!("INSERT INTO {table} DEFAULT VALUES RETURNING id")).join(";");
    assert_eq!(session.sql(&insert), "1\n1");
    assert_eq!(session.sql("SELECT count(*) FROM idgen_revert_schema('public') WHERE outcome = 'skipped'"), "0");
    assert!(session.sql(&insert).lines().all(|id| id.parse::<i64>().unwrap() > 1));
}

#[test]
fn only_its_owner_detaches_a_partition_from_an_identity() {
    compare_script(
        "CREATE TABLE parts (id integer GENERATED ALWAYS AS IDENTITY, k integer) PARTITION BY LIST (k);
         CREATE TABLE part PARTITION OF parts DEFAULT;
         CREATE TABLE alone (id integer GENERATED ALWAYS AS IDENTITY);
         CREATE VIEW filled AS SELECT attrelid::regclass::text, attidentity, atthasdef FROM pg_attribute
         WHERE attname = 'id' AND attrelid::regclass::text IN ('part', 'alone') ORDER BY 1",
        "SET ROLE app;
         ALTER TABLE IF EXISTS nothing DETACH PARTITION part;
         ALTER TABLE IF EXISTS nothing DETACH PARTITION alone;
         ! ALTER TABLE parts DETACH PARTITION part;
         TABLE filled;
         RESET ROLE;
         ALTER TABLE parts DETACH PARTITION part;
         TABLE filled",
    );
}

#[test]
fn a_members_role_hands_over_a_new_scope_only_below_the_limit() {
    let allocator = Server::local(&[]);
    let member = HandDriven::join(&allocator);
    let hand_over = |scope: &str, highest: i64| {
        let counter = json!({"highest": highest, "ceiling": 0, "cut": 0, "floor": 0, "is_own": true});
        let fact = json!({"tag": [format!("t\u{1f}{scope}"), counter]});
        format!("SELECT {}", member.call(&json!({"hand_over": [fact]})))
    };
    allocator.sql(&hand_over("modest", 5000));
    assert!(allocator.number("SELECT segment_next('t', 'modest')") > 5000);
    allocator.refusal(&hand_over("ruined", i64::MAX - 1)).says(DENIED);
    assert_eq!(allocator.number("SELECT segment_next('t', 'ruined')"), 1);
}

/// From PostgreSQL 16 it logs the values of parameters.
#[test]
fn auto_explain_does_not_log_a_generated_secret() {
    // It has no control file, and comes with this one.
    if !has_extension("pg_stat_statements") {
        return crate::skipped("PostgreSQL's additional modules are not installed");
    }
    let server = Server::start(&[
        LOCAL,
        "shared_preload_libraries = 'idgen, auto_explain'",
        "auto_explain.log_min_duration = 0\nauto_explain.log_nested_statements = on\nauto_explain.log_verbose = on",
    ]);
    server.sql("SELECT opaque_create('k'), opaque_encode('k', 1)");
    server.sql("DO $$ BEGIN PERFORM 'nested' || 'statement'; END $$");
    let log = server.log();
    assert!(log.contains("nestedstatement"));
    assert!(!log.contains(&server.sql("SELECT encode(secret, 'hex') FROM idgen.keys")), "the secret is in the log");
}
