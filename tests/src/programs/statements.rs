//! What programs are made of, in the notation of `grammar.rs`. Every table has a key `id` and a small number `k`.

/// A weight and a pattern. A COPY's rows follow it on lines of their own. What follows ` PROVIDED ` keeps a
/// statement above the stored keys: see `exceptions.rs`.
pub type Statements = &'static [(u32, &'static str)];

pub const PHRASES: &[(&str, &str)] = &[
    // Which of several objects another role is refused first depends on their order on disk.
    ("ADMINISTRATOR", "current_user = 'postgres'"),
    ("K", "{0|1|2|3}"),
    ("KEY", "{1|2|3|5|8|13|21|34|55|900|-4}"),
    ("INTEGER", "{smallint|integer|bigint}"),
    ("SERIAL", "{smallserial|serial|bigserial}"),
    ("WHEN", "{ALWAYS|BY DEFAULT}"),
    (
        "OPTIONS",
        "{START {1|5|100}|INCREMENT {2|7|50}|MAXVALUE {6|30|5000}|START 10 INCREMENT 3 MAXVALUE 70|MINVALUE 4}",
    ),
    ("IDENTITY", "GENERATED @WHEN AS IDENTITY{|| (@OPTIONS)}"),
    ("NEXTVAL", "nextval('@SEQUENCE'{||||::text})"),
    ("KEY_TYPE", "{@SERIAL|@SERIAL|@INTEGER @IDENTITY|@INTEGER @IDENTITY|@INTEGER DEFAULT @NEXTVAL|@domain}"),
    (
        "OTHER_TYPE",
        "{@KEY_TYPE|@KEY_TYPE|{bigint DEFAULT {lastval()|currval('@SEQUENCE')|@function()|@NEXTVAL::integer}\
         |text DEFAULT concat('n', @NEXTVAL)|numeric DEFAULT @NEXTVAL}}",
    ),
    ("COLUMNS", "id @KEY_TYPE{| PRIMARY KEY}, k integer{||, c0 @OTHER_TYPE}"),
    ("BOUND", "{FOR VALUES IN (0, 1)|FOR VALUES IN (2)|FOR VALUES IN (3)|DEFAULT|DEFAULT}"),
    ("OVERRIDING", "{|OVERRIDING SYSTEM VALUE |OVERRIDING SYSTEM VALUE |OVERRIDING USER VALUE }"),
    ("DRAW", "{@NEXTVAL|@NEXTVAL|@NEXTVAL|@function()|nextval(pg_get_serial_sequence('@table', 'id'))}"),
    ("RECALL", "{lastval()|currval('@SEQUENCE')|currval(pg_get_serial_sequence('@table', 'id'))}"),
    (
        "INSERT",
        "INSERT INTO @target {(k) VALUES (@K)|(k) VALUES (@K), (@K), (@K)|DEFAULT VALUES\
         |(k) SELECT n % 4 FROM generate_series(1, {2|9}) n|(id, k) VALUES (DEFAULT, @K), (DEFAULT, @K)}",
    ),
    (
        "QUERY",
        "{SELECT @DRAW::bigint AS id, @K AS k|SELECT @DRAW AS id, n AS k FROM generate_series(1, 3) n\
         |SELECT last_value AS id, is_called::integer AS k FROM @SEQUENCE}",
    ),
    (
        "FUNCTION",
        "{() RETURNS bigint {LANGUAGE sql AS $$ SELECT @NEXTVAL $$|RETURN @NEXTVAL\
         |LANGUAGE sql SECURITY DEFINER AS $$ SELECT @NEXTVAL $$\
         |LANGUAGE sql AS $$ SELECT last_value FROM @SEQUENCE $$\
         |LANGUAGE plpgsql AS $$ BEGIN RETURN @NEXTVAL; END $$\
         |LANGUAGE plpgsql AS $$ DECLARE n bigint := @NEXTVAL; BEGIN RETURN n + @RECALL; END $$\
         |LANGUAGE plpgsql AS $$ DECLARE n bigint; BEGIN EXECUTE 'SELECT nextval($1)' INTO n \
          USING '@SEQUENCE'::regclass; RETURN n; END $$}\
         |(n bigint DEFAULT @NEXTVAL) RETURNS bigint {RETURN n|LANGUAGE plpgsql AS $$ BEGIN RETURN n; END $$}}",
    ),
];

pub const CREATIONS: Statements = &[
    (12, "CREATE {||||UNLOGGED |TEMPORARY }TABLE @new_table (@COLUMNS)"),
    (5, "CREATE {||||UNLOGGED |TEMPORARY }SEQUENCE @new_sequence{|| AS @INTEGER}{| @OPTIONS}"),
    (3, "CREATE DOMAIN @new_domain AS {@INTEGER DEFAULT @NEXTVAL|@INTEGER DEFAULT @NEXTVAL CHECK (VALUE > 0)|@domain}"),
    (3, "CREATE TABLE @new_table (id @KEY_TYPE, k integer) PARTITION BY LIST (k)"),
    (8, "CREATE TABLE @new_table PARTITION OF @partitioned @BOUND"),
    (2, "CREATE TABLE @new_table ({|c1 @KEY_TYPE}) INHERITS (@ordinary)"),
    (3, "CREATE {||TEMPORARY }TABLE @new_table (LIKE @table{| INCLUDING {ALL|ALL|DEFAULTS|IDENTITY}})"),
    (1, "CREATE TABLE @new_table AS {@QUERY|EXECUTE @prepared|EXECUTE @prepared}"),
    (2, "CREATE VIEW @new_view AS SELECT id, k FROM @table"),
    (2, "CREATE OR REPLACE VIEW r{0|1} AS @QUERY"),
    (1, "CREATE MATERIALIZED VIEW @new_matview AS @QUERY"),
    (3, "CREATE OR REPLACE FUNCTION f{0|1|2}@FUNCTION"),
    (
        1,
        "CREATE OR REPLACE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS \
         $$ BEGIN NEW.id := coalesce({NEW.id|NULL}, @NEXTVAL); RETURN NEW; END $$; \
         CREATE OR REPLACE TRIGGER fill BEFORE INSERT ON @table FOR EACH ROW EXECUTE FUNCTION fill()",
    ),
    (1, "CREATE OR REPLACE RULE echo AS ON INSERT TO @ordinary DO ALSO SELECT NEW.id"),
];

pub const CHANGES: Statements = &[
    (6, "ALTER TABLE @table ADD @new_column @OTHER_TYPE"),
    (1, "ALTER TABLE @table ADD @new_column @KEY_TYPE, ADD c3 @OTHER_TYPE"),
    (1, "ALTER TABLE @table DROP {c0|c1|@column}"),
    (1, "ALTER TABLE @table RENAME {c0|c1} TO @new_column"),
    (4, "ALTER TABLE @table ALTER @column TYPE @INTEGER{| USING @DRAW}"),
    (
        3,
        "ALTER TABLE @table ALTER @column {SET DEFAULT @NEXTVAL|SET DEFAULT @NEXTVAL|DROP DEFAULT|{SET|DROP} NOT NULL}",
    ),
    (1, "ALTER VIEW @view ALTER id SET DEFAULT @NEXTVAL"),
    (
        3,
        "ALTER TABLE @table ALTER @column DROP DEFAULT, ALTER @column SET NOT NULL, \
         ALTER @column ADD GENERATED @WHEN AS IDENTITY (START @start) \
         PROVIDED NOT EXISTS (SELECT FROM @table WHERE @column >= @start)",
    ),
    (3, "ALTER TABLE @identified ALTER @identity SET {GENERATED @WHEN|GENERATED @WHEN|INCREMENT {1|4}|MAXVALUE 9000}"),
    (2, "ALTER TABLE @identified ALTER @identity DROP IDENTITY"),
    (
        2,
        "ALTER TABLE @identified ALTER @identity RESTART WITH @identity_position \
         PROVIDED judge.may_restart(pg_get_serial_sequence('@identified', '@identity'), @identity_position)",
    ),
    (3, "ALTER TABLE @partitioned ATTACH PARTITION @ordinary @BOUND"),
    (
        2,
        "CREATE TABLE @new_table (LIKE @partitioned{| INCLUDING DEFAULTS| INCLUDING ALL}); \
         ALTER TABLE @partitioned ATTACH PARTITION @new_table @BOUND",
    ),
    (4, "ALTER TABLE @whole DETACH PARTITION @partition"),
    (1, "ALTER TABLE {@child NO INHERIT @parent|@ordinary INHERIT @other}"),
    (3, "ALTER TABLE @table RENAME TO @new_table"),
    (1, "ALTER TABLE @ordinary SET {LOGGED|UNLOGGED}"),
    (2, "ALTER SEQUENCE @sequence RENAME TO @new_sequence; CREATE TYPE @sequence AS ()"),
    (
        5,
        "ALTER SEQUENCE @sequence {INCREMENT {1|3|50}|MAXVALUE {20|400|30000}|NO MAXVALUE|MINVALUE {1|3}|START {1|9}\
         |AS @INTEGER|OWNED BY {NONE|@table.@column}}",
    ),
    (3, "ALTER SEQUENCE @sequence RESTART WITH @position PROVIDED judge.may_restart('@sequence', @position)"),
    (2, "ALTER SEQUENCE @sequence RESTART PROVIDED judge.may_restart('@sequence')"),
    (1, "ALTER DOMAIN @domain {SET DEFAULT @NEXTVAL|DROP DEFAULT}"),
    (5, "TRUNCATE @table RESTART IDENTITY PROVIDED judge.truncation_restarts_above_keys('@table')"),
    (1, "TRUNCATE @table"),
    (4, "DROP TABLE @table{| CASCADE}"),
    (2, "DROP TABLE @table CASCADE; CREATE TABLE @table (@COLUMNS)"),
    (3, "DROP {SEQUENCE @sequence|DOMAIN @domain|VIEW @view|FUNCTION @function}{| CASCADE}"),
    (1, "REFRESH MATERIALIZED VIEW @matview"),
    (
        2,
        "GRANT {USAGE|SELECT|UPDATE|ALL} ON {SEQUENCE @sequence|ALL SEQUENCES IN SCHEMA public} TO app PROVIDED @ADMINISTRATOR",
    ),
    (1, "{REVOKE ALL ON SEQUENCE @sequence FROM app|ALTER TABLE @table OWNER TO app}"),
];

pub const WRITES: Statements = &[
    (20, "@INSERT{| RETURNING *| RETURNING *| RETURNING id, @RECALL}"),
    (4, "INSERT INTO @target (id, k) @OVERRIDING{VALUES (@KEY, @K)|VALUES (@KEY, @K), (DEFAULT, @K)} RETURNING *"),
    (2, "INSERT INTO @target (id, k) @OVERRIDING{VALUES (@DRAW, @K)|@QUERY} RETURNING *"),
    (1, "INSERT INTO @target (k) SELECT k FROM @other ORDER BY k LIMIT 3 RETURNING *"),
    (1, "WITH added AS (@INSERT RETURNING id) SELECT id, @DRAW FROM added"),
    (2, "@INSERT ON CONFLICT {DO NOTHING|(id) DO UPDATE SET id = DEFAULT|(id) DO UPDATE SET k = @K} RETURNING *"),
    (
        1,
        "INSERT INTO @table (id, k) OVERRIDING SYSTEM VALUE VALUES ({1|2}, @K) \
         ON CONFLICT (id) DO UPDATE SET id = {DEFAULT|@DRAW} RETURNING *",
    ),
    (
        3,
        "MERGE INTO @table t USING (VALUES (@K), (4)) s (n) ON t.k = s.n \
         WHEN MATCHED THEN {DO NOTHING|DELETE|UPDATE SET id = DEFAULT} \
         WHEN NOT MATCHED THEN INSERT {(k) VALUES (n % 4)|DEFAULT VALUES|(id, k) @OVERRIDING VALUES ({@KEY|@DRAW}, 0)}",
    ),
    (2, "UPDATE @target SET {id = DEFAULT|id = DEFAULT|id = @DRAW|k = @K} WHERE k = @K RETURNING *"),
    (3, "DELETE FROM @target{| WHERE k = @K| WHERE id > @KEY}"),
    (7, "COPY @table (k) FROM STDIN{|| WHERE k <> @K| WHERE id % 2 = 0| (FORMAT csv)}\n@K\n@K\n{@K|@K|@K|@K|x}\n"),
    (2, "COPY @table (id, k) FROM STDIN{|| WHERE k <> @K| WHERE @NEXTVAL > 2}\n@KEY\t@K\n@KEY\t@K\n"),
    (1, "DO $$ BEGIN @INSERT; {RAISE 'undone'|NULL}; EXCEPTION WHEN raise_exception THEN @INSERT; END $$"),
];

pub const CALLS: Statements = &[
    (10, "SELECT @DRAW{||, @DRAW|, @RECALL}"),
    (2, "SELECT min(n), max(n) FROM (SELECT @NEXTVAL FROM generate_series(1, {30|1100|2300})) d (n)"),
    (1, "SELECT nextval(oid) FROM (SELECT oid FROM pg_class WHERE relname = '@sequence') s"),
    (1, "SELECT * FROM {nextval('@sequence')|@function()}"),
    (7, "SELECT @RECALL"),
    (4, "SELECT setval('@sequence', @position) PROVIDED judge.may_set('@sequence', @position, true)"),
    (
        4,
        "SELECT setval('@sequence', @position, @called) \
         PROVIDED judge.may_set('@sequence', @position, @called)",
    ),
    (
        2,
        "SELECT setval(pg_get_serial_sequence('@table', 'id'), coalesce(max(id), 1), max(id) IS NOT NULL) FROM @table \
         PROVIDED judge.may_set(pg_get_serial_sequence('@table', 'id'), coalesce(max(id), 1), max(id) IS NOT NULL) FROM @table",
    ),
    (3, "PREPARE @new_prepared AS {@QUERY|@QUERY|@INSERT RETURNING id, k|SELECT @RECALL AS id, 0 AS k}"),
    (6, "EXECUTE @prepared"),
    (1, "EXPLAIN (ANALYZE, COSTS OFF, TIMING OFF, SUMMARY OFF, BUFFERS OFF) {EXECUTE @prepared|@INSERT}"),
    (1, "COPY (@QUERY) TO STDOUT"),
    (1, "DECLARE walk CURSOR WITH HOLD FOR @QUERY; FETCH 2 walk; CLOSE walk"),
];

pub const READS: Statements = &[
    (8, "SELECT last_value, is_called FROM @sequence"),
    (1, "SELECT a.last_value, b.is_called FROM @SEQUENCE a LEFT JOIN @SEQUENCE b ON a.last_value >= b.last_value"),
    (1, "SELECT (SELECT last_value FROM @sequence), tableoid::regclass FROM @sequence"),
    (4, "SELECT * FROM pg_sequences WHERE schemaname = 'public' ORDER BY sequencename"),
    (1, "SELECT pg_sequence_last_value('@sequence')"),
    (3, "SELECT t::text FROM {@target|@target|@matview} t ORDER BY 1"),
    (3, "SELECT * FROM @report"),
    (2, "EXPLAIN (VERBOSE, COSTS OFF) {@INSERT|@INSERT|@QUERY|SELECT @RECALL}"),
    (
        1,
        "SELECT column_name, column_default, is_nullable, identity_generation, identity_start, identity_maximum \
         FROM information_schema.columns WHERE table_name = '@table' AND table_schema = 'public' ORDER BY 1",
    ),
];

pub const SETTINGS: Statements = &[
    (4, "DISCARD {ALL|SEQUENCES|SEQUENCES|PLANS|TEMP}"),
    (1, "DEALLOCATE @prepared"),
    (2, "SET ROLE app"),
    (5, "RESET ROLE"),
    (1, "SET plan_cache_mode = force_{generic|custom}_plan"),
];

pub const OUTSIDE_TRANSACTION: Statements = &[(9, "BEGIN"), (1, "BEGIN READ ONLY")];
pub const INSIDE_TRANSACTION: Statements =
    &[(3, "COMMIT"), (3, "ROLLBACK"), (4, "SAVEPOINT a"), (3, "ROLLBACK TO a"), (1, "RELEASE a")];
pub const AFTER_FAILURE: Statements = &[(2, "ROLLBACK"), (1, "COMMIT"), (3, "ROLLBACK TO a")];
