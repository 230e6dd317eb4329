//! From the real 0.2.0: its library, built from its commit, writes the data folders and dumps.

use crate::upgrade::{NEW_LIBRARY, add_roles, restart_on_the_new_library, update};
use idgen_tests::ledger::{BOTH, fresh_order};
use idgen_tests::sandbox::{bindir, run};
use idgen_tests::server::{FAKE_CLOCK, LOCAL, pointing_at};
use idgen_tests::{Generator, Ledger, Link, Operator, Proxy, Server, Writers};

const PATIENT: &str = "idgen.grant_timeout = 1min";
const SCOPE: Generator = Generator::Scope("acme");
const ORDERS: &str = "CREATE TABLE orders (id serial PRIMARY KEY)";
const FACTS: &str = "SELECT opaque_encode('k', 1), opaque_encode('narrow', 1),
    (SELECT array_agg((tag, step, max_step) ORDER BY tag) FROM idgen.segments),
    (SELECT array_agg((relation, column_name, generator, tag) ORDER BY relation::text) FROM idgen.columns),
    (SELECT count(*) FROM idgen.scopes)";
/// Far more than a recovery skips in blocks of 100.
const MANY: usize = 50_000;

fn old(settings: &[&str]) -> Option<Server> {
    Server::released("0.2.0", &[&[FAKE_CLOCK, PATIENT], settings].concat()).or_else(|| {
        crate::skipped("this checkout lacks the commit of 0.2.0");
        None
    })
}

fn upgrade(server: &mut Server) {
    restart_on_the_new_library(server);
    update(server);
}

/// `order` names the server whose order the IDs must keep.
fn draw_everything(server: &Server, order: u16, ledger: &Ledger) {
    let mut session = server.connect();
    ledger.draw_as(order, &mut session, 5000);
    ledger.try_draw(&mut session, order, SCOPE, 50).unwrap();
    ledger.try_insert(&mut session, 5000).unwrap();
    session.sql(
        "INSERT INTO notes SELECT FROM generate_series(1, 5000); INSERT INTO events.log SELECT FROM generate_series(1, 5000)",
    );
}

/// A single server with something of every kind.
fn used() -> Option<(Server, Ledger)> {
    let (server, ledger) = (old(&[LOCAL])?, Ledger::default());
    add_roles(&server);
    server.sql(&format!(
        "{ORDERS}; CREATE TABLE notes (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
         CREATE SCHEMA events; CREATE TABLE events.log (id bigserial PRIMARY KEY);
         SELECT idgen_adopt_schema('public'); SELECT idgen_adopt_schema('events', 'snowflake');
         SELECT segment_create('t'), segment_create('it''s 订单', 40, 7, 9), opaque_create('k'), opaque_create('narrow', 7);
         SELECT count(segment_create('many_' || n, n)) FROM generate_series(1, 450) n;
         SELECT count(segment_next('t', n::text)) FROM generate_series(1, 450) n;
         GRANT EXECUTE ON FUNCTION segment_create, opaque_create, opaque_encode, idgen.serve, idgen.tags_json TO app;
         GRANT SELECT ON idgen.segment_status TO app;
         GRANT INSERT ON orders, notes TO app; GRANT USAGE ON SEQUENCE orders_id_seq TO app;
         GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA idgen TO backup; GRANT USAGE ON SCHEMA events TO backup;
         GRANT SELECT ON ALL TABLES IN SCHEMA idgen, public, events TO backup;
         GRANT SELECT ON ALL SEQUENCES IN SCHEMA idgen, public, events TO backup"
    ));
    draw_everything(&server, server.port, &ledger);
    Some((server, ledger))
}

fn assert_whole(server: &Server, facts: &str, ledger: &Ledger, order: u16) {
    assert_eq!(server.sql(FACTS), facts);
    let untouched = "SELECT segment_next('it''s 订单'), segment_next('many_450'), segment_next('t', '450') > 1";
    assert_eq!(server.sql(untouched), "40|450|t");
    draw_everything(server, order, ledger);
    ledger.check();
    server.refusal("INSERT INTO notes VALUES (0)").says("428C9");
    server.sql(
        "SET ROLE app; INSERT INTO orders DEFAULT VALUES; INSERT INTO notes DEFAULT VALUES;
         SELECT segment_create('new'), opaque_create('new'), opaque_encode('k', 1), count(*) FROM idgen.segment_status",
    );
    server.refusal("SET ROLE app; SELECT segment_drop('new')").says("42501");
    // The schema still adopts what is made in it.
    server.sql("CREATE TABLE later (id serial PRIMARY KEY)");
    assert_eq!(server.sql("SELECT generator FROM idgen.columns WHERE relation = 'later'::regclass"), "segment");
    // A role that could dump everything still can.
    run(server.client("pg_dump").args(["--username=backup", "--exclude-table=later*"]));
}

#[test]
fn its_data_folder_opens_whole_with_the_clock_set_back() {
    let Some((mut server, ledger)) = used() else { return };
    let facts = server.sql(FACTS);
    server.set_clock("-3600");
    upgrade(&mut server);
    assert_whole(&server, &facts, &ledger, server.port);
}

#[test]
fn its_data_folder_opens_whole_after_a_crash() {
    let Some((mut server, ledger)) = used() else { return };
    let facts = server.sql(FACTS);
    server.crash();
    upgrade(&mut server);
    assert_whole(&server, &facts, &ledger, server.port);
}

#[test]
fn its_dump_opens_whole_with_the_clock_set_back() {
    for option in ["--jobs=2", "--single-transaction"] {
        let Some((source, ledger)) = used() else { return };
        let mut copy = Server::create(&bindir(), &[LOCAL, FAKE_CLOCK]);
        copy.set_clock("-3600");
        copy.boot();
        add_roles(&copy);
        copy.restore(&source.dump(&[]), &[option]);
        assert_whole(&copy, &source.sql(FACTS), &ledger, source.port);
    }
}

#[test]
fn its_data_folder_goes_through_pg_upgrade_before_the_update() {
    let Some((mut server, ledger)) = used() else { return };
    let facts = server.sql(FACTS);
    server.stop();
    let mut new = server.pg_upgrade(&[LOCAL, FAKE_CLOCK]);
    new.set_clock("-3600");
    new.boot();
    update(&new);
    assert_whole(&new, &facts, &ledger, server.port);
}

#[test]
fn a_standby_that_is_upgraded_and_then_promoted_still_skips() {
    let Some((mut primary, ledger)) = used() else { return };
    let link = Proxy::to(primary.port);
    let mut standby = primary.standby(link.port, &[]);
    restart_on_the_new_library(&mut standby);
    standby.catch_up_with(&primary);
    link.set(Link::Cut);
    primary.set_clock("+30");
    draw_everything(&primary, primary.port, &ledger);
    ledger.draw(&primary, MANY);
    primary.crash();
    standby.promote();
    update(&standby);
    draw_everything(&standby, primary.port, &ledger);
    ledger.check();
}

struct Fleet {
    allocator: Server,
    address: Proxy,
    /// The second is pinned.
    members: [Server; 2],
    ledger: Ledger,
    code: String,
}

impl Fleet {
    fn start() -> Option<Fleet> {
        let (allocator, ledger) = (old(&[LOCAL])?, Ledger::default());
        let address = Proxy::to(allocator.port);
        allocator.sql("SELECT segment_create('t'), opaque_create('k')");
        let members = ["", "idgen.node_id = 7"].map(|pin| old(&[&pointing_at(address.port), pin]).unwrap());
        for server in [&allocator, &members[0], &members[1]] {
            server.sql(&format!("{ORDERS}; SELECT idgen_adopt_schema('public')"));
        }
        allocator.sql("SELECT segment_alter(tag, 100, 100) FROM idgen.segments");
        let code = members[0].sql("SELECT opaque_encode('k', 1)");
        let fleet = Fleet { allocator, address, members, ledger, code };
        fleet.draw(100);
        Some(fleet)
    }

    /// No operator is needed: a refusal fails the test.
    fn draw(&self, count: usize) {
        for server in self.members.iter().chain([&self.allocator]) {
            let mut session = server.connect();
            self.ledger.draw_unordered(&mut session, count);
            self.ledger.try_draw(&mut session, fresh_order(), SCOPE, count / 10).unwrap();
            self.ledger.try_insert(&mut session, count).unwrap();
        }
    }

    fn upgrade(&mut self) {
        upgrade(&mut self.allocator);
        for member in &mut self.members {
            // Until its turn, a member issues under the lease that it holds.
            self.ledger.try_draw(&mut member.connect(), member.port, BOTH[0], 100).unwrap();
            upgrade(member);
        }
    }

    fn take_over(&mut self, allocator: Server) {
        self.address.retarget(allocator.port);
        self.allocator = allocator;
    }

    fn check(&self) {
        self.draw(MANY);
        self.ledger.check();
        assert_eq!(self.members[1].number("SELECT snowflake_node(snowflake_next())"), 7);
        for server in self.members.iter().chain([&self.allocator]) {
            assert_eq!(server.sql("SELECT opaque_encode('k', 1)"), self.code);
        }
    }
}

#[test]
fn its_fleet_upgrades_by_itself_and_can_then_be_restored() {
    let Some(mut fleet) = Fleet::start() else { return };
    fleet.draw(MANY);
    fleet.upgrade();
    fleet.draw(100);
    assert_eq!(fleet.allocator.sql("SELECT count(*), snowflake_node(snowflake_next()) FROM idgen.members"), "2|0");
    let mut backup = fleet.allocator.backup(&[]);
    fleet.draw(MANY);
    fleet.allocator.crash();
    backup.boot();
    fleet.take_over(backup);
    fleet.check();
}

#[test]
fn its_allocators_backup_is_put_right_by_members_that_have_been_upgraded() {
    let Some(mut fleet) = Fleet::start() else { return };
    let mut backup = fleet.allocator.backup(&[NEW_LIBRARY]);
    fleet.draw(MANY);
    fleet.upgrade();
    fleet.draw(MANY);
    fleet.allocator.crash();
    backup.boot();
    update(&backup);
    fleet.take_over(backup);
    fleet.check();
}

/// No upgraded allocator knows of the last grants, so only what the members kept under 0.2.0 has them.
#[test]
fn its_allocators_dump_is_put_right_by_what_members_remembered_before_their_upgrade() {
    let Some(mut fleet) = Fleet::start() else { return };
    let dump = fleet.allocator.dump(&[]);
    fleet.draw(MANY);
    fleet.allocator.stop();
    fleet.take_over(Server::from_dump(&dump, &[LOCAL]));
    fleet.members.iter_mut().for_each(upgrade);
    fleet.check();
}

#[test]
fn its_members_dump_is_a_member_of_the_upgraded_fleet() {
    let Some(mut fleet) = Fleet::start() else { return };
    fleet.draw(MANY);
    let dump = fleet.members[0].dump(&[]);
    fleet.members[0].stop();
    upgrade(&mut fleet.allocator);
    upgrade(&mut fleet.members[1]);
    let restored = Server::from_dump(&dump, &[&pointing_at(fleet.address.port)]);
    let source = std::mem::replace(&mut fleet.members[0], restored);
    fleet.draw(100);

    let mut backup = fleet.allocator.backup(&[]);
    fleet.draw(MANY);
    fleet.allocator.crash();
    backup.boot();
    fleet.take_over(backup);
    Operator { allocator: &fleet.allocator, gone: &[source.port], ledger: &fleet.ledger }.draw(&fleet.allocator, 100);
    fleet.check();
}

#[test]
fn an_update_that_rolls_back_changes_nothing_and_can_be_repeated() {
    let Some((mut server, ledger)) = used() else { return };
    let facts = server.sql(FACTS);
    restart_on_the_new_library(&mut server);
    server.sql("BEGIN; ALTER EXTENSION idgen UPDATE; ROLLBACK");
    server.refusal("SELECT segment_next('t')").says("ALTER EXTENSION idgen UPDATE");
    // The rewritten tables must be whole on disk too.
    update(&server);
    draw_everything(&server, server.port, &ledger);
    server.crash();
    server.boot();
    assert_whole(&server, &facts, &ledger, server.port);
}

/// Each server is restarted, and then updated, as the changelog has it.
#[test]
fn its_fleet_is_upgraded_beside_writers_and_refuses_no_call() {
    let Some(mut fleet) = Fleet::start() else { return };
    let enlarge = crate::manual::blocks(include_str!("../../CHANGELOG.md"), "sql")[0];
    fleet.allocator.sql(enlarge);
    fleet.draw(1000);
    let servers = [&mut fleet.allocator].into_iter().chain(&mut fleet.members).collect::<Vec<_>>();
    let generators = [BOTH[0], BOTH[1], idgen_tests::ledger::ORDERS];
    let writers: Vec<_> =
        servers.iter().map(|server| Writers::start(server.port, &fleet.ledger, &generators, 1, 3)).collect();
    for server in servers {
        Writers::await_all(&writers);
        restart_on_the_new_library(server);
        server.await_true(
            "EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'writer' AND wait_event_type = 'Extension')",
        );
        server.sql("ALTER EXTENSION idgen UPDATE");
    }
    Writers::await_all(&writers);
    let refusals: Vec<_> =
        writers.into_iter().flat_map(Writers::finish).filter(|refusal| !refusal.is_of_connection()).collect();
    assert!(refusals.is_empty(), "{refusals:?}");
    fleet.ledger.check();
}
