//! Restored and cloned servers find out that they have forgotten grants, or refuse.

use idgen_tests::ledger::BOTH;
use idgen_tests::server::{LOCAL, pointing_at};
use idgen_tests::{Generator::Segment, Ledger, Link, Proxy, Server, Writers};

pub const IMPATIENT: &str = "idgen.grant_timeout = 1s";
const PATIENT: &str = "idgen.grant_timeout = 1min";
pub const NODE: &str = "SELECT snowflake_node(snowflake_next())";
const MISSING: &str = "SELECT string_agg(split_part(name, ' ', 1), ',') FROM idgen.members WHERE missing";

/// An allocator behind an address that can be given to another. Its blocks are small, so that a
/// little drawing goes beyond any skip.
pub fn allocator() -> (Server, Proxy, Ledger) {
    let allocator = Server::local(&[]);
    allocator.sql("SELECT segment_alter('t', 100, 100)");
    let address = Proxy::to(allocator.port);
    (allocator, address, Ledger::default())
}

pub fn member(address: &Proxy, name: &str) -> Server {
    Server::member(address.port, &[PATIENT, &format!("cluster_name = {name}")])
}

/// The member has drawn a little.
pub fn fleet_of_one() -> (Server, Proxy, Server, Ledger) {
    let (allocator, address, ledger) = allocator();
    let member = member(&address, "only");
    ledger.draw(&member, 100);
    (allocator, address, member, ledger)
}

/// Two members join after the backup, and one of them is stopped during the restore.
fn survives<B>(back_up: impl FnOnce(&mut Server) -> B, restore: impl FnOnce(Server, B) -> Server) {
    let (mut allocator, address, ledger) = allocator();
    let first = member(&address, "first");
    ledger.draw(&first, 100);
    let backup = back_up(&mut allocator);
    let (second, mut third) = (member(&address, "second"), member(&address, "third"));
    allocator.sql("SELECT segment_create('own', 70000, 10, 10), opaque_create('own')");
    third.sql("SELECT segment_create('new', 500), opaque_create('new', 7)");
    let codes = "SELECT opaque_encode('own', 1), opaque_encode('new', 1)";
    let expected = allocator.sql(codes);
    [&first, &second, &third, &allocator].into_iter().for_each(|server| ledger.draw(server, 10_000));
    ledger.try_draw(&mut allocator.connect(), 0, Segment("own"), 5000).unwrap();
    ledger.try_draw(&mut third.connect(), 0, Segment("new"), 5000).unwrap();
    third.stop();
    first.await_memory();
    allocator.stop();

    let restored = restore(allocator, backup);
    address.retarget(restored.port);
    restored.await_true(&format!("({MISSING}) = 'third'"));
    restored.reload(&[IMPATIENT]);
    for call in ["segment_next('t')", "snowflake_next()", "opaque_create('another')"] {
        restored.refusal(&format!("SELECT {call}")).says("53000").says("waiting for reports from third (");
    }
    first.await_true("idgen_status()->>'waiting_for' LIKE '%reports from third%'");
    // Leases go on being renewed, the lost one too.
    restored.await_true("SELECT count(*) = 2 FROM idgen.nodes WHERE holder IS NOT NULL AND name !~ 'third'");
    restored.reload(&[PATIENT]);

    third.boot();
    let newcomer = member(&address, "newcomer");
    let servers = [&first, &second, &third, &newcomer, &restored];
    servers.into_iter().for_each(|server| ledger.draw_unordered(&mut server.connect(), 10_000));
    for tag in ["own", "new"] {
        ledger.try_draw(&mut newcomer.connect(), 0, Segment(tag), 500).unwrap();
    }
    assert_eq!(restored.sql(codes), expected);
    let nodes: std::collections::HashSet<_> = servers.map(|server| server.number(NODE)).into();
    assert_eq!(nodes.len(), 5);
    ledger.check();
}

#[test]
fn a_fleet_puts_a_base_backup_right() {
    survives(|allocator| allocator.backup(&[]), |_, mut backup| (backup.boot(), backup).1);
}

#[test]
fn a_fleet_puts_a_point_in_time_recovery_right() {
    survives(|allocator| allocator.backup(&[]), |_, mut backup| (backup.recover_in_time(), backup).1);
}

#[test]
fn a_fleet_puts_a_dump_right() {
    survives(|allocator| allocator.dump(&[]), |_source, dump| Server::from_dump(&dump, &[LOCAL]));
}

#[test]
fn a_fleet_puts_a_dump_right_on_a_server_that_points_at_itself() {
    let (mut allocator, address, member, ledger) = fleet_of_one();
    let dump = allocator.dump(&[]);
    ledger.draw(&member, 20_000);
    allocator.stop();
    let restored = Server::start(&[]);
    restored.reload(&[&pointing_at(restored.port)]);
    restored.await_value("SELECT idgen_status()->>'fleet'");
    restored.restore(&dump, &[]);
    address.retarget(restored.port);
    [&restored, &member].into_iter().for_each(|server| ledger.draw(server, 20_000));
    ledger.check();
}

#[test]
fn a_recovery_skips_in_the_largest_blocks_that_a_member_remembers() {
    let (mut allocator, address, member, ledger) = fleet_of_one();
    let mut backup = allocator.backup(&[]);
    allocator.sql("SELECT segment_alter('t', 100000, 100000)");
    // This waits until the member has heard of the larger blocks.
    allocator.sql("SELECT segment_reserve('t', 100000)");
    member.await_memory();
    address.set(Link::Cut);
    ledger.draw(&allocator, 300_000);
    allocator.crash();
    backup.boot();
    address.retarget(backup.port);
    ledger.draw(&member, 20_000);
    ledger.check();
}

#[test]
fn a_fleet_puts_a_dump_right_that_is_restored_over_the_database() {
    survives(
        |allocator| allocator.dump(&[]),
        |mut allocator, dump| {
            allocator.boot();
            allocator.restore(&dump, &["--clean", "--if-exists"]);
            allocator
        },
    );
}

#[test]
fn a_fleet_puts_a_disk_snapshot_right_that_looks_like_a_plain_start() {
    let snapshot = |allocator: &mut Server| {
        allocator.stop();
        let snapshot = allocator.cold_copy();
        allocator.boot();
        snapshot
    };
    survives(snapshot, |mut allocator, snapshot| {
        allocator.roll_back_to(&snapshot);
        allocator.boot();
        allocator
    });
}

#[test]
fn a_fleet_puts_a_backup_right_from_before_its_first_member() {
    let (mut allocator, address, ledger) = allocator();
    let mut backup = allocator.backup(&[]);
    let members = ["a", "b"].map(|name| member(&address, name));
    members.iter().for_each(|member| ledger.draw(member, 10_000));
    members.iter().for_each(Server::await_memory);
    allocator.crash();
    backup.boot();
    backup.refusal("SELECT segment_next('t')").says("base backup");
    address.retarget(backup.port);
    backup.await_true("idgen_status()->>'state' = 'serving'");
    members.iter().for_each(|member| ledger.draw(member, 10_000));
    ledger.draw(&backup, 10_000);
    ledger.check();
}

#[test]
fn a_dump_from_before_the_first_member_gives_it_time_to_connect() {
    let (mut allocator, address, ledger) = allocator();
    let dump = allocator.dump(&[]);
    let member = member(&address, "a");
    ledger.draw(&member, 10_000);
    member.await_memory();
    allocator.crash();
    let restored = Server::from_dump(&dump, &[LOCAL]);
    std::thread::scope(|scope| {
        scope.spawn(|| ledger.draw(&restored, 10_000));
        address.retarget(restored.port);
    });
    ledger.check();
}

#[test]
fn a_plain_start_listens_before_it_grants() {
    let (mut allocator, address, member, ledger) = fleet_of_one();
    allocator.stop();
    let snapshot = allocator.cold_copy();
    allocator.boot();
    ledger.draw(&member, 10_000);
    member.await_memory();
    address.set(Link::Cut);
    allocator.crash();
    allocator.roll_back_to(&snapshot);
    allocator.boot();
    let mut session = allocator.connect();
    std::thread::scope(|scope| {
        scope.spawn(|| ledger.try_draw(&mut session, allocator.port, Segment("t"), 1000).unwrap());
        std::thread::sleep(std::time::Duration::from_millis(200));
        address.set(Link::Open(0));
    });
    ledger.check();
}

#[test]
fn larger_blocks_allow_no_more_until_a_member_has_heard_of_them() {
    let (allocator, address, ledger) = allocator();
    allocator.sql("SELECT segment_create('small', 1, 4, 4)");
    let mut member = member(&address, "away");
    ledger.draw(&member, 100);
    member.stop();
    allocator.reload(&[IMPATIENT]);
    allocator.sql("SELECT segment_alter('small', 1000, 1000000)");
    let many = "SELECT max(segment_next('small')) FROM generate_series(1, 800)";
    allocator.refusal(many).says("53000");
    member.boot();
    allocator.await_value(many);
}

#[test]
fn recover_goes_on_without_a_member_that_is_gone_and_it_may_still_come_back() {
    let (mut allocator, address, ledger) = allocator();
    let (staying, mut gone) = (member(&address, "staying"), member(&address, "gone"));
    [&staying, &gone].into_iter().for_each(|member| ledger.draw(member, 100));
    let mut backup = allocator.backup(&[]);
    ledger.draw(&gone, 20_000);
    gone.crash();
    staying.await_memory();
    allocator.crash();
    backup.boot();
    address.retarget(backup.port);
    backup.await_true(&format!("({MISSING}) = 'gone'"));
    staying.reload(&[IMPATIENT]);
    let refusal =
        staying.refusal("SELECT max(segment_next('t')) FROM generate_series(1, 1000)").says("reports from gone (");
    assert_eq!(backup.sql(refusal.remedy()), "t");
    staying.reload(&[PATIENT]);
    ledger.draw(&staying, 20_000);
    ledger.draw(&backup, 100);
    assert_eq!(backup.sql("SELECT count(*), idgen_status()->>'waiting_for' FROM idgen.members"), "1|");
    gone.boot();
    ledger.draw(&gone, 20_000);
    ledger.check();
}

#[test]
fn a_clone_of_a_member_does_not_answer_for_its_source() {
    let (mut allocator, address, ledger) = allocator();
    let mut source = member(&address, "shard");
    ledger.draw(&source, 100);
    let mut backup = allocator.backup(&[]);
    let mut clone = source.backup(&[]);
    ledger.draw(&source, 20_000);
    source.stop();
    allocator.crash();
    backup.boot();
    address.retarget(backup.port);
    clone.boot();
    backup.await_true("SELECT count(*) = 2 AND count(*) FILTER (WHERE missing) = 1 FROM idgen.members");
    source.boot();
    [&source, &clone].into_iter().for_each(|member| ledger.draw(member, 20_000));
    ledger.check();
}

#[test]
fn a_member_that_has_been_replaced_is_not_waited_for_ever() {
    let allocator = Server::local(&["idgen.lease_time = 1s"]);
    let mut primary = Server::member(allocator.port, &[]);
    primary.sql("SELECT snowflake_next()");
    let standby = primary.standby(primary.port, &[]);
    primary.crash();
    standby.promote();
    allocator.await_true(&format!("SELECT array_agg(name LIKE '%:{}') = '{{t}}' FROM idgen.members", standby.port));
}

#[test]
fn a_restart_or_a_prompt_failover_needs_no_operator_with_a_member_down() {
    let (mut allocator, address, ledger) = allocator();
    let (staying, mut gone) = (member(&address, "staying"), member(&address, "gone"));
    ledger.draw(&gone, 100);
    gone.crash();
    let standby = allocator.standby(allocator.port, &[]);
    let writers = Writers::start(staying.port, &ledger, &BOTH, 2, 100);
    allocator.crash();
    allocator.boot();
    ledger.draw(&staying, 1000);
    standby.catch_up_with(&allocator);
    allocator.crash();
    standby.promote();
    address.retarget(standby.port);
    [&staying, &standby].into_iter().for_each(|server| ledger.draw(server, 1000));
    let refusals = writers.finish();
    assert!(refusals.is_empty(), "{refusals:?}");
    ledger.check();
}

#[test]
fn an_allocator_that_no_member_hears_stays_under_its_ceiling() {
    let (mut allocator, address, member, ledger) = fleet_of_one();
    let mut backup = allocator.backup(&[]);
    address.set(Link::Cut);
    allocator.reload(&[IMPATIENT]);
    allocator.restart();
    allocator.sql("SELECT pg_sleep(3.1)");
    let mut session = allocator.connect();
    let refusal = (0..200).find_map(|_| ledger.try_draw(&mut session, 0, BOTH[1], 100).err());
    refusal.expect("it drew beyond the ceiling").says("highest ceiling");
    allocator.crash();
    backup.boot();
    address.retarget(backup.port);
    ledger.draw(&member, 20_000);
    ledger.check();
}

#[test]
fn a_base_backup_of_a_local_server_refuses_and_both_ways_forward_are_safe() {
    let (mut source, ledger) = (Server::local(&[]), Ledger::default());
    ledger.draw(&source, 100);
    let [mut shard, mut restored, mut pinned] = [(); 3].map(|()| source.backup(&[]));
    // The restored backup is of a server that has had no member.
    let alone = Ledger::default();
    [&alone, &ledger].into_iter().for_each(|ledger| ledger.draw(&source, 100_000));
    shard.boot();
    shard.restart();
    for call in ["segment_next('t')", "snowflake_next()"] {
        shard.refusal(&format!("SELECT {call}")).says("55000").says("connection string").says("idgen.recover()");
    }
    assert!(shard.sql("SELECT idgen_status()->>'waiting_for'").contains("base backup"));
    shard.reload(&[&pointing_at(source.port)]);
    [&shard, &source].into_iter().for_each(|server| ledger.draw(server, 100_000));

    pinned.configure(&["idgen.node_id = 900"]);
    pinned.boot();
    assert_eq!(pinned.number(NODE), 900);
    pinned.refusal("SELECT segment_next('t')").says("base backup");

    shard.stop();
    source.stop();
    restored.boot();
    restored.sql(restored.refusal("SELECT snowflake_next()").remedy());
    restored.crash();
    restored.boot();
    alone.draw_as(source.port, &mut restored.connect(), 100_000);
    [alone, ledger].iter().for_each(Ledger::check);
}

#[test]
fn a_moved_folder_a_dump_and_a_template_go_on_with_no_skip() {
    let mut server = Server::local(&[]);
    assert_eq!(server.number("SELECT segment_next('t')"), 1);
    let restored = Server::from_dump(&server.dump(&[]), &[LOCAL]);
    server.connect_to("template1").sql("CREATE DATABASE copy TEMPLATE postgres");
    assert_eq!(server.connect_to("copy").number("SELECT segment_next('t')"), 1001);
    server.stop();
    let mut moved = server.cold_copy();
    moved.boot();
    assert_eq!([&restored, &moved].map(|server| server.sql(&format!("{NODE}, segment_next('t')"))), ["0|1001"; 2]);
}
