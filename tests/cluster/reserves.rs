//! A server that goes on while the rest of its fleet is away.

use idgen_tests::ledger::{BOTH, ORDERS, fresh_order};
use idgen_tests::server::{FAKE_CLOCK, LAZY_WAL, NO_RESERVE, pointing_at};
use idgen_tests::{Generator, Ledger, Link, Proxy, Server, Writers};

const TABLES: &str = "CREATE TABLE orders (id serial PRIMARY KEY); CREATE TABLE untouched (id serial PRIMARY KEY);
                      SELECT idgen_adopt_schema('public')";
const IMPATIENT: &str = "idgen.grant_timeout = 1s";
const T: Generator = BOTH[1];

/// A member that has used `count` values of `t` and of `orders`, and holds as many again.
fn stocked(allocator_port: u16, settings: &[&str], ledger: &Ledger, count: usize) -> Server {
    let member = Server::member(allocator_port, settings);
    member.sql(TABLES);
    ledger.draw(&member, count);
    ledger.try_insert(&mut member.connect(), count).unwrap();
    for (tag, count) in [("t", count), ("orders", count), ("untouched", 1)] {
        member.await_true(&format!("({}) >= {count}", Server::held(tag)));
    }
    member.await_true("current_setting('idgen.node_id') <> '-1' OR (SELECT lease_until / 1000 > extract(epoch FROM now()) + 86000 FROM idgen.seat)");
    member
}

#[test]
fn a_member_goes_on_through_its_own_restarts_and_crashes() {
    for pin in ["", "idgen.node_id = 7"] {
        let (mut allocator, ledger) = (Server::local(&[]), Ledger::default());
        let mut member = stocked(allocator.port, &[pin, LAZY_WAL], &ledger, 300_000);
        allocator.crash();
        let mishaps: [fn(&mut Server); 4] =
            [|_| (), Server::restart, Server::crash, |server| server.kill_child("client backend")];
        for mishap in mishaps {
            mishap(&mut member);
            member.boot();
            ledger.draw(&member, 20_000);
            ledger.try_insert(&mut member.connect(), 20_000).unwrap();
            // Its whole reserve is one block.
            member.sql("INSERT INTO untouched SELECT FROM generate_series(1, 150)");
        }
        assert_eq!(member.number("SELECT idgen_status()->'refused'"), 0);

        allocator.boot();
        ledger.draw(&allocator, 1000);
        member.await_true("(idgen_status()->'allocator'->'connected')::boolean");
        ledger.draw(&member, 1_000_000);
        ledger.check();
    }
}

#[test]
fn a_member_lasts_a_day_then_says_why_it_fails_and_keeps_nobody_waiting() {
    let (allocator, ledger) = (Server::local(&[FAKE_CLOCK]), Ledger::default());
    let link = Proxy::to(allocator.port);
    let member = stocked(link.port, &[FAKE_CLOCK], &ledger, 100_000);
    let reserve_seconds = "(idgen_status()->'reserve_seconds')::integer";
    member.await_true(&format!("{reserve_seconds} > 0"));
    link.set(Link::Cut);
    member.set_clock("+86000");
    ledger.draw(&member, 100_000);
    member.await_true(&format!("{reserve_seconds} < 500 AND idgen_status()->>'waiting_for' IS NULL"));

    member.reload(&["idgen.grant_timeout = 3s"]);
    member.set_clock("+90000");
    ledger.draw_until_refused(&member, T, 10_000_000);
    for generator in BOTH {
        // A caller that waited would be cancelled.
        let call = format!("SET statement_timeout = '2s'; SELECT {} FROM generate_series(1, 1000)", generator.call());
        member.refusal(&call).says("53000").says("is unavailable");
    }
    let status =
        "SELECT s->'refused', s->>'waiting_for' LIKE '%is unavailable%', s->'reserve_seconds' FROM idgen_status() s";
    assert_eq!(member.sql(status), "3|t|0");

    allocator.set_clock("+90000");
    link.set(Link::Open(0));
    member
        .await_true("SELECT s->>'waiting_for' IS NULL AND s->'allocator'->>'last_error' IS NULL FROM idgen_status() s");
    ledger.draw(&member, 1000);
    ledger.check();
}

#[test]
fn a_silent_allocator_refuses_no_call() {
    let (allocator, ledger) = (Server::local(&[]), Ledger::default());
    allocator.sql("SELECT segment_alter('t', 100, 100)");
    let link = Proxy::to(allocator.port);
    let mut member = stocked(link.port, &[], &ledger, 30_000);
    link.set(Link::Silent);
    ledger.draw(&member, 10_000);
    member.crash();
    member.boot();
    ledger.draw(&member, 10_000);
    ledger.check();
}

#[test]
fn a_reserve_is_sized_by_use_and_a_narrow_keys_by_what_is_left() {
    let (allocator, ledger) = (Server::local(&[]), Ledger::default());
    let member = stocked(allocator.port, &[], &ledger, 500_000);
    assert!(member.number(&Server::held("t")) < 3_000_000, "a bulk load claims no day of its rate");
    assert_eq!(member.number(&Server::held("untouched")), 1000);
    member.sql("CREATE TABLE tiny (id smallserial); INSERT INTO tiny SELECT FROM generate_series(1, 3000)");
    member.await_true(&format!("({}) > 80", Server::held("tiny")));
    assert!(member.number(&Server::held("tiny")) <= (32_767 - 3000) / 256);
}

#[test]
fn a_restart_keeps_the_reserve_and_the_node_number() {
    let (allocator, ledger) = (Server::local(&[]), Ledger::default());
    let mut member = stocked(allocator.port, &[], &ledger, 300_000);
    let (before, node) = (ledger.highest(ORDERS), "SELECT snowflake_node(snowflake_next())");
    for _ in 0..3 {
        // A reply that is lost in the stop would cost the reserve.
        member.await_true("(SELECT receipt FROM idgen.seat) > 0 AND pg_sleep(0.3) IS NOT NULL");
        member.restart();
        ledger.try_insert(&mut member.connect(), 10).unwrap();
        assert_eq!(member.number(node), 1);
    }
    assert!(ledger.highest(ORDERS) < before + 100_000, "{}", ledger.highest(ORDERS));

    // With the allocator up at the stop, and away at the start.
    member.stop();
    drop(allocator);
    member.boot();
    assert_eq!(member.number(node), 1);
    ledger.check();
}

#[test]
fn a_crash_loop_holds_no_node_number_for_longer_than_a_lease() {
    let (allocator, ledger) = (Server::local(&[]), Ledger::default());
    let mut member = stocked(allocator.port, &[], &ledger, 10);
    for node in 2..5 {
        member.crash();
        member.boot();
        ledger.draw(&member, 10);
        allocator
            .await_true(&format!("ARRAY(SELECT node FROM idgen.nodes WHERE reserved_until > now()) = '{{{node}}}'"));
    }
    ledger.check();
}

#[test]
fn no_copy_uses_its_sources_reserve() {
    let (mut allocator, ledger) = (Server::local(&[]), Ledger::default());
    let mut member = stocked(allocator.port, &[IMPATIENT], &ledger, 10_000);
    allocator.stop();
    let (backup, standby) = (member.backup(&[]), member.standby(member.port, &[]));
    let dump = Server::from_dump(&member.dump(&[]), &[&pointing_at(allocator.port), IMPATIENT]);
    standby.promote();
    member.stop();
    let files = member.cold_copy();
    member.boot();
    for mut copy in [backup, standby, dump, files] {
        copy.boot();
        for generator in BOTH {
            copy.refusal(&format!("SELECT {}", generator.call())).says("53000");
        }
    }
    ledger.draw(&member, 10_000);
    ledger.check();
}

#[test]
fn a_disk_that_is_rolled_back_gives_its_reserve_up_when_the_allocator_answers() {
    let (allocator, ledger) = (Server::local(&[]), Ledger::default());
    let mut member = stocked(allocator.port, &[], &ledger, 100_000);
    member.stop();
    let snapshot = member.cold_copy();
    for count in [1, 50_000, 50_000] {
        member.boot();
        ledger.draw_unordered(&mut member.connect(), count);
        member.crash();
        member.roll_back_to(&snapshot);
    }
    ledger.check();
}

#[test]
fn a_clock_that_leaps_drags_no_id_along_while_the_allocator_answers() {
    let (allocator, ledger) = (Server::local(&[]), Ledger::default());
    let member = stocked(allocator.port, &[FAKE_CLOCK], &ledger, 10);
    member.set_clock("+3600");
    member.refusal("SELECT snowflake_next()").says("off the allocator's");
    member.await_true("idgen_status()->>'waiting_for' LIKE '%off the allocator%'");
    member.set_clock("+0");
    member.await_true("snowflake_time(snowflake_next()) < clock_timestamp() + interval '10 s'");
}

#[test]
fn a_failover_loses_no_reserve_that_is_in_use() {
    let (mut allocator, ledger) = (Server::local(&[]), Ledger::default());
    allocator.sql("SELECT segment_alter('t', 100, 100)");
    let (address, stream) = (Proxy::to(allocator.port), Proxy::to(allocator.port));
    let mut member = stocked(address.port, &[IMPATIENT], &ledger, 100_000);
    let witness = Server::member(address.port, &[]);
    ledger.draw(&witness, 10);
    let standby = allocator.standby(stream.port, &[]);
    allocator.await_true("pg_read_file('idgen/history.json')::json->>'is_followed' = 'true'");
    standby.catch_up_with(&allocator);

    // A successor asks for a whole reserve at once, which is a thousand blocks.
    stream.set(Link::Cut);
    member.stop();
    member.replace_files_with(&member.cold_copy());
    let own_link = Proxy::to(allocator.port);
    member.configure(&[&pointing_at(own_link.port)]);
    member.boot();
    ledger.try_draw(&mut member.connect(), fresh_order(), T, 1).unwrap();
    allocator.await_true("SELECT promised > 50000 OR value > 300000 FROM idgen.counters WHERE tag = 't'");
    own_link.set(Link::Cut);
    address.set(Link::Cut);
    allocator.crash();
    standby.promote();
    for server in [&member, &standby] {
        ledger.draw_until_refused(server, T, 15_000);
    }
    ledger.check();
}

#[test]
fn an_allocator_goes_on_for_as_many_values_as_it_has_used_with_its_member_down() {
    let (allocator, ledger) = (Server::local(&[IMPATIENT]), Ledger::default());
    let mut member = stocked(allocator.port, &[], &ledger, 10);
    allocator.sql(TABLES);
    allocator.sql("SELECT segment_alter('orders', 100, 100)");
    allocator.reload(&["idgen.grant_timeout = 1min"]);
    ledger.try_insert(&mut allocator.connect(), 100_000).unwrap();
    member.await_memory();
    member.stop();
    allocator.reload(&[IMPATIENT]);
    let reserve_seconds = "SELECT idgen_status()->'reserve_seconds'";
    assert!(allocator.number(reserve_seconds) >= 50);
    ledger.try_insert(&mut allocator.connect(), 90_000).unwrap();

    ledger.draw_until_refused(&allocator, ORDERS, 1_000_000);
    assert_eq!(allocator.number(reserve_seconds), 0);
    allocator.await_true("idgen_status()->>'waiting_for' LIKE '%highest ceiling%'");
    member.boot();
    allocator.await_true("idgen_status()->>'waiting_for' IS NULL");
    allocator.await_value("INSERT INTO orders DEFAULT VALUES RETURNING id");
    ledger.check();
}

#[test]
fn members_go_on_while_their_allocator_waits_for_one_that_is_down() {
    let (mut allocator, ledger) = (Server::local(&[]), Ledger::default());
    let address = Proxy::to(allocator.port);
    let [mut member, mut down] = [(); 2].map(|()| stocked(address.port, &[], &ledger, 200_000));
    let mut backup = allocator.backup(&[]);
    down.stop();
    allocator.stop();
    backup.boot();
    address.retarget(backup.port);
    backup.await_true("SELECT count(*) = 1 FROM idgen.members WHERE missing");
    let writers = Writers::start(member.port, &ledger, &BOTH, 1, 100);
    writers.await_progress();
    assert!(writers.finish().is_empty());
    member.crash();
    member.boot();
    ledger.draw(&member, 100_000);
    down.boot();
    backup.await_true("idgen_status()->>'state' = 'serving'");
    ledger.draw(&backup, 1000);
    ledger.check();
}

#[test]
fn a_migration_that_adds_a_serial_fails_at_once_while_the_allocator_is_away() {
    let (mut allocator, ledger) = (Server::local(&[]), Ledger::default());
    let member = stocked(allocator.port, &["idgen.grant_timeout = 1h"], &ledger, 10);
    allocator.stop();
    member.await_true("NOT (idgen_status()->'allocator'->'connected')::boolean");
    let migration = "CREATE TABLE refunds (id serial PRIMARY KEY)";
    member.refusal(migration).says("53000").says("is unavailable").says("refused");
    member.sql("ALTER TABLE orders ADD note text; CREATE TABLE notes (note text)");
    allocator.boot();
    member.await_true("(idgen_status()->'allocator'->'connected')::boolean");
    member.sql(migration);
    member.await_true(&format!("({}) > 0", Server::held("refunds")));
}

#[test]
fn with_no_reserve_a_member_holds_two_blocks_and_one_lease() {
    let mut allocator = Server::local(&[]);
    let mut member = Server::member(allocator.port, &[NO_RESERVE, IMPATIENT]);
    member.await_value("SELECT max(segment_next('t')), max(snowflake_next()) FROM generate_series(1, 50)");
    member.await_memory();
    assert_eq!(allocator.sql("SELECT max_id FROM idgen.segment_status WHERE tag = 't'"), "1000");
    assert_eq!(allocator.number("SELECT count(*) FROM idgen.nodes WHERE reserved_until > now()"), 0);
    allocator.stop();
    member.restart();
    member.refusal("SELECT snowflake_next()").says("53000");
}
