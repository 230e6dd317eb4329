//! An allocator's own snowflake IDs, which its ceiling bounds, through restores and rollbacks.

use crate::restores::{IMPATIENT, NODE, fleet_of_one, member};
use idgen_tests::ledger::fresh_order;
use idgen_tests::server::FAKE_CLOCK;
use idgen_tests::{Generator::Snowflake, Ledger, Link, Proxy, Server};

const NEXT: &str = "SELECT snowflake_next()";
/// The lowest ID that the server's own lease does not cover.
const CEILING: &str = "SELECT snowflake_floor(lease_until) FROM idgen.nodes WHERE node = 5";

#[test]
fn a_copy_of_a_pinned_allocator_resumes_where_its_source_has_to_stop() {
    let source = Server::local(&[FAKE_CLOCK, "idgen.node_id = 5"]);
    let address = Proxy::to(source.port);
    let member = member(&address, "only");
    assert_eq!([member.number(NODE), source.number(NODE)], [1, 5]);
    let mut copy = source.backup(&[]);
    copy.boot();
    address.retarget(copy.port);
    let first = copy.number(NEXT);
    assert_eq!(copy.number(NODE), 5);
    assert!(first >= source.number(CEILING) && source.number(NEXT) < first);
    source.reload(&[IMPATIENT]);
    source.set_clock(&source.sql(&format!("SELECT '+' || ceil(extract(epoch FROM snowflake_time({first}) - now()))")));
    source.refusal(NEXT).says("node number 5 has reached the highest ceiling");
}

#[test]
fn a_second_restore_of_one_backup_does_not_get_the_firsts_node_number() {
    let (mut allocator, address, _member, _) = fleet_of_one();
    let [mut first, mut second] = [(); 2].map(|()| allocator.backup(&[]));
    allocator.crash();
    first.boot();
    address.retarget(first.port);
    first.await_value("SELECT segment_next('t')");
    let node = first.await_value(NODE);
    address.set(Link::Cut);
    first.restart();
    assert_eq!(first.await_value(NODE), node);
    first.crash();
    second.boot();
    address.retarget(second.port);
    assert_ne!(second.sql(NODE), node);
    assert_eq!(
        second.sql(&format!("SELECT lease_until > now() + '23 hours' FROM idgen.nodes WHERE node = {node}")),
        "t"
    );
}

/// While IDs run ahead of the clock only the mark keeps them apart, and a rollback takes that back.
/// Here nothing else shows the rollback: no tag moves and no lease is renewed.
#[test]
fn a_rollback_is_noticed_when_it_has_lost_only_the_allocators_own_snowflakes() {
    for (pin, lead) in [("", 300), ("idgen.node_id = 5", 300), ("idgen.node_id = 5", 60 * 86_400)] {
        let (mut allocator, ledger) = (Server::local(&[FAKE_CLOCK, pin]), Ledger::default());
        let member = Server::member(allocator.port, &[]);
        member.sql(NODE);
        allocator.run_ahead(lead);
        allocator.stop();
        let snapshot = allocator.cold_copy();
        // A recovery that issues nothing must not make the member forget the one before.
        // Unpinned, each recovery takes a new number, so its IDs need not rise.
        let order = || Some(if pin.is_empty() { fresh_order() } else { 0 });
        for order in [order(), order(), None, order()] {
            allocator.boot();
            if let Some(order) = order {
                ledger.try_draw(&mut allocator.connect(), order, Snowflake, 20_000).unwrap();
            }
            member.await_memory();
            allocator.crash();
            allocator.roll_back_to(&snapshot);
        }
        ledger.check();
    }
}

#[test]
fn a_recovery_covers_snowflakes_that_no_member_has_heard_of() {
    for pin in ["", "idgen.node_id = 5"] {
        let (mut allocator, ledger) = (Server::local(&[FAKE_CLOCK, pin]), Ledger::default());
        let address = Proxy::to(allocator.port);
        let member = member(&address, "a");
        member.sql(NODE);
        allocator.stop();
        let snapshot = allocator.cold_copy();
        allocator.boot();
        ledger.draw(&member, 100);
        allocator.sql(NODE);
        member.await_memory();
        address.set(Link::Cut);
        allocator.set_clock("+30");
        let unheard = allocator.number("SELECT snowflake_next()");
        allocator.crash();
        allocator.set_clock("+0");
        allocator.roll_back_to(&snapshot);
        allocator.boot();
        address.set(Link::Open(0));
        let can_come_again = format!(
            "SELECT id <= {unheard} AND snowflake_node(id) = snowflake_node({unheard}) FROM snowflake_next() id"
        );
        assert_eq!(allocator.sql(&can_come_again), "f");
        // A pinned one resumes at its ceiling, which is a little over a lease ahead.
        let most = if pin.is_empty() { 70_000 } else { 700_000 };
        assert!(allocator.number("SELECT idgen_status()->'clock_lead_ms'") < most);
    }
}

#[test]
fn a_copy_issues_no_snowflakes_until_there_is_a_node_number_to_spare() {
    let settings = ["idgen.node_bits = 2", "idgen.sequence_bits = 20"];
    let source = Server::local(&settings);
    let address = Proxy::to(source.port);
    let mut members = [(); 3].map(|()| Server::member(address.port, &settings));
    members.iter().for_each(|member| drop(member.sql(NODE)));
    let mut copy = source.backup(&[]);
    copy.boot();
    address.retarget(copy.port);
    copy.await_value("SELECT segment_next('t')");
    copy.refusal(NODE).says("53400");
    members[1..].iter_mut().for_each(Server::stop);
    assert_ne!(copy.await_value(NODE), source.sql(NODE));
}

#[test]
fn a_number_that_the_allocator_has_left_is_handed_on_above_its_ids() {
    for (pin, is_unpinned) in [(-1, false), (5, false), (5, true)] {
        let allocator = Server::local(&[FAKE_CLOCK, &format!("idgen.node_id = {pin}")]);
        let first = Server::member(allocator.port, &[]);
        first.sql(NODE);
        allocator.run_ahead(20);
        let (last, node) = (allocator.number("SELECT snowflake_next()"), allocator.number(NODE));
        first.await_memory();
        allocator.reload(&["idgen.node_id = 6"]);
        assert_eq!(allocator.number(NODE), 6);
        if is_unpinned {
            allocator.sql(&format!("SELECT idgen.unpin({node})"));
        }
        let heir = Server::member(allocator.port, &[&format!("idgen.node_id = {node}")]);
        assert!(heir.number("SELECT snowflake_next()") > last);
    }
}

#[test]
fn a_switchover_puts_no_lead_on_a_number_that_a_member_once_held() {
    let mut primary = Server::local(&[]);
    let mut former = Server::member(primary.port, &["idgen.node_id = 5", "idgen.lease_time = 1s"]);
    former.sql(NODE);
    former.await_memory();
    former.crash();
    // No newcomer vouches for a ceiling while the only member that could introduce it is down.
    primary.sql("SELECT idgen.retire(name) FROM idgen.members");
    let address = Proxy::to(primary.port);
    let member = member(&address, "staying");
    primary.reload(&["idgen.node_id = 5"]);
    let standby = primary.standby(primary.port, &[]);
    primary.await_true("SELECT state = 'streaming' FROM pg_stat_replication");
    primary.stop();
    standby.promote();
    address.retarget(standby.port);
    member.await_memory();
    standby.sql("SELECT snowflake_next()");
    assert!(standby.number("SELECT idgen_status()->'clock_lead_ms'") <= 5000);
}

#[test]
fn a_clone_of_a_pinned_allocators_disk_resumes_above_its_sources_ceiling() {
    let (mut allocator, _address, member, ledger) = fleet_of_one();
    allocator.reload(&["idgen.node_id = 5"]);
    assert_eq!(allocator.number(NODE), 5);
    allocator.stop();
    let disk = allocator.cold_copy();
    allocator.boot();
    ledger.draw(&member, 1000);
    let ceiling = allocator.number(CEILING);
    allocator.stop();
    // A block-level clone starts as its source would after a rollback.
    allocator.roll_back_to(&disk);
    allocator.boot();
    assert!(allocator.number(NEXT) >= ceiling);
    allocator.reload(&["idgen.node_id = -1"]);
    assert_ne!(allocator.number(NODE), 5);
}

#[test]
fn a_newcomer_raises_no_ceiling_until_the_member_that_is_gone_is_retired() {
    let allocator = Server::local(&[IMPATIENT]);
    let mut gone = Server::member(allocator.port, &["cluster_name = gone"]);
    gone.await_memory();
    gone.crash();
    let newcomer = Server::member(allocator.port, &[]);
    newcomer.await_memory();
    allocator.reload(&["idgen.node_id = 5"]);
    allocator.refusal(NODE).says("highest ceiling").says("idgen.retire()");
    allocator.sql("SELECT idgen.retire(name) FROM idgen.members WHERE name LIKE 'gone %'");
    assert_eq!(allocator.await_value(NODE), "5");
}
