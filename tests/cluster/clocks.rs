use idgen_tests::Generator::Snowflake;
use idgen_tests::server::{FAKE_CLOCK, LOCAL};
use idgen_tests::{Ledger, Server};

const WAIT: &str = "idgen.clock_policy = wait";
const NOT_AHEAD: &str =
    "SELECT bool_and(snowflake_time(snowflake_next()) <= clock_timestamp()) FROM generate_series(1, 20000)";

#[test]
fn logical_carries_on_and_logs_once() {
    let (server, ledger) = (Server::local(&[FAKE_CLOCK]), Ledger::default());
    ledger.draw(&server, 100);
    server.set_clock("-3600");
    (0..3).for_each(|_| ledger.draw(&server, 10_000));
    assert_eq!(server.log().matches("the clock stepped back").count(), 1);
    assert_eq!(
        server.sql("SELECT s->'clock_steps_back', (s->'clock_lead_ms')::bigint > 3000000 FROM idgen_status() s"),
        "1|t"
    );
    server.set_clock("+60");
    ledger.draw(&server, 100);
    ledger.check();
}

#[test]
fn a_step_back_of_five_milliseconds_repeats_nothing_under_any_policy() {
    // A wide sequence, since under `wait` a full millisecond would never end on this frozen clock.
    let settings = [FAKE_CLOCK, "idgen.max_clock_wait = 0", "idgen.node_bits = 0", "idgen.sequence_bits = 22"];
    for policy in ["", WAIT] {
        let (server, ledger) = (Server::local(&[&settings[..], &[policy]].concat()), Ledger::default());
        for millisecond in [105, 100, 105, 106] {
            server.set_clock(&format!("2080-01-01 00:00:00.{millisecond}"));
            let drawn = ledger.try_draw(&mut server.connect(), 0, Snowflake, 1);
            if policy == WAIT && millisecond == 100 {
                drawn.unwrap_err().says("the clock is 5 ms behind");
            } else {
                drawn.unwrap();
            }
        }
        ledger.check();
    }
}

#[test]
fn wait_sits_out_a_short_step_and_refuses_a_long_one() {
    let (server, ledger) = (Server::local(&[FAKE_CLOCK, WAIT, "idgen.sequence_bits = 5"]), Ledger::default());
    ledger.draw(&server, 100);
    server.set_clock("-1");
    assert_eq!(server.sql(NOT_AHEAD), "t");
    server.set_clock("-3600");
    server.refusal("SELECT snowflake_next()").says("55000: the clock is 359").says("idgen.max_clock_wait is 5000 ms");
    server.set_clock("+0");
    ledger.draw(&server, 100);
    ledger.check();
}

#[test]
fn the_marks_own_lead_is_waited_out_even_when_every_step_is_refused() {
    let (mut server, ledger) = (Server::local(&[WAIT, "idgen.max_clock_wait = 0"]), Ledger::default());
    ledger.draw(&server, 100);
    server.crash();
    server.boot();
    assert_eq!(server.sql(NOT_AHEAD), "t");
    ledger.draw(&server, 100);
    ledger.check();
}

#[test]
fn a_long_burst_runs_at_most_a_second_ahead() {
    let server = Server::start(&[LOCAL, "idgen.sequence_bits = 4"]);
    let lead = "SELECT max(extract(epoch FROM snowflake_time(snowflake_next()) - clock_timestamp()) * 1000)::bigint FROM generate_series(1, 40000)";
    assert!(server.number(lead) <= 1002);
}

#[test]
fn a_clock_outside_the_time_field_is_an_error_and_poisons_nothing() {
    let mut server = Server::local(&[FAKE_CLOCK]);
    assert_eq!(server.sql("SELECT idgen_status()->>'time_runs_out'"), "2095-09-07T15:47:35.552Z");
    server.set_clock("@2025-12-31 00:00:00");
    server.refusal("SELECT snowflake_next()").says("before idgen.epoch 2026-01-01");
    server.set_clock("@2095-09-08 00:00:00");
    server.refusal("SELECT snowflake_next()").says("2200H").says("2095-09-07");
    server.set_clock("+0");
    server.restart();
    assert_eq!(server.sql(NOT_AHEAD.replace("clock_timestamp()", "now() + '1 hour'").as_str()), "t");
}

#[test]
fn a_leap_of_years_can_be_undone_under_a_new_node_number() {
    let (mut server, ledger) = (Server::local(&[FAKE_CLOCK]), Ledger::default());
    let is_ahead = "SELECT snowflake_time(snowflake_next()) > now() + '1 year'";
    server.set_clock("+5y");
    ledger.draw(&server, 100);
    server.set_clock("+0");
    server.restart();
    assert_eq!(server.sql(is_ahead), "t");

    server.reload(&["idgen.allocator = ''"]);
    server.sql("SELECT idgen.forget_mark()");
    server.configure(&[LOCAL, "idgen.node_id = 1"]);
    server.restart();
    assert_eq!(server.sql(is_ahead), "f");
    ledger.draw_as(1, &mut server.connect(), 100);
    ledger.check();
}

#[test]
fn a_quiet_pair_of_tables_spreads_over_shards() {
    let server = Server::local(&[]);
    let mut session = server.connect();
    session.sql("CREATE TABLE ids AS SELECT n % 2 AS turn, snowflake_next() AS id, pg_sleep(0.001)::text FROM generate_series(1, 3000) n");
    for (shards, least) in [(2, 2), (16, 16), (1024, 650)] {
        let used =
            format!("SELECT min(used) FROM (SELECT count(DISTINCT id % {shards}) AS used FROM ids GROUP BY turn) t");
        assert!(session.number(&used) >= least, "{shards} shards");
    }
}

#[test]
fn the_mark_moves_only_while_ids_are_issued() {
    let server = Server::local(&[FAKE_CLOCK]);
    let mark = "SELECT remote_lsn FROM pg_replication_origin_status";
    assert_eq!(server.sql(mark), "");
    server.sql("SELECT snowflake_next()");
    let first = server.sql(mark);
    server.set_clock("+60");
    // Grants wake the worker, which must still leave the mark alone.
    server.sql("SELECT max(segment_next('t')) FROM generate_series(1, 5000)");
    assert_eq!(server.sql(mark), first);
    server.sql("SELECT snowflake_next()");
    assert_ne!(server.sql(mark), first);
}
