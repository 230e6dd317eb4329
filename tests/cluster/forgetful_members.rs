//! A member is restored together with its allocator, whose backup is older than the member's rows.

use idgen_tests::ledger::BOTH;
use idgen_tests::sandbox::{bindir, command, run};
use idgen_tests::server::pointing_at;
use idgen_tests::{Ledger, Operator, Proxy, Server};

const IMPATIENT: &str = "idgen.grant_timeout = 2s";
const TABLE: &str = "CREATE TABLE orders (id serial PRIMARY KEY); SELECT idgen_adopt_schema('public')";
/// Far more than a recovery skips in blocks of 100.
const MANY: usize = 50_000;

#[derive(Clone, Copy)]
enum Backup {
    /// From before the rows, and rolled forward.
    ToTheEndOfWal,
    /// The same, by crash recovery and on the same timeline.
    WithLaterWal,
    /// The rest are from after the rows.
    Base,
    Dump,
    ColdCopy,
}

#[derive(Clone, Copy)]
enum Address {
    Same,
    Other,
}

struct Shards {
    allocator: Server,
    address: Proxy,
    member: Server,
    /// The one with `orders` on the member.
    database: &'static str,
    ledger: Ledger,
}

impl Shards {
    fn start(database: &'static str) -> Shards {
        let (allocator, ledger) = (Server::local(&[IMPATIENT]), Ledger::default());
        let address = Proxy::to(allocator.port);
        let member = Server::member(address.port, &[]);
        if database != "postgres" {
            member.add_database(database);
        }
        let mut sessions = [allocator.connect(), member.connect_to(database)];
        sessions.iter_mut().for_each(|session| drop(session.sql(TABLE)));
        allocator.sql("SELECT segment_alter(tag, 100, 100) FROM idgen.segments");
        let operator = Operator { allocator: &allocator, gone: &[], ledger: &ledger };
        sessions.iter_mut().for_each(|session| _ = operator.insert(session, 100));
        member.await_memory();
        Shards { allocator, address, member, database, ledger }
    }

    fn fill_member(&self) {
        self.ledger.try_insert(&mut self.member.connect_to(self.database), MANY).unwrap();
    }

    /// `member` runs in the place of the lost one. A successor answers for that one, and so needs no operator.
    fn restore_allocator_and_check(&self, mut backup: Server, member: &Server, is_successor: bool) {
        backup.boot();
        self.address.retarget(backup.port);
        member.reload(&[IMPATIENT]);
        let operator = Operator { allocator: &backup, gone: &[self.member.port], ledger: &self.ledger };
        // It must have reached the allocator before anyone gives its source up.
        member.await_true("(idgen_status()->'allocator'->'connected')::boolean");
        let has_retired = operator.insert(&mut member.connect_to(self.database), 1000);
        operator.insert(&mut backup.connect(), MANY);
        operator.draw_from(member, BOTH[0], 1000);
        self.ledger.check();
        assert!(!(is_successor && has_retired), "the allocator waited for a member that had a successor");
    }
}

fn restore_both(kind: Backup, address: Address, database: &'static str) {
    let mut shards = Shards::start(database);
    let allocator_backup = shards.allocator.backup(&[]);
    let early = matches!(kind, Backup::ToTheEndOfWal | Backup::WithLaterWal).then(|| shards.member.backup(&[]));
    shards.fill_member();
    shards.allocator.crash();

    let dump = matches!(kind, Backup::Dump).then(|| shards.member.dump(&["--dbname", database]));
    let late = matches!(kind, Backup::Base).then(|| shards.member.backup(&[]));
    shards.member.crash();
    let mut copy = match kind {
        Backup::ToTheEndOfWal | Backup::WithLaterWal => {
            early.inspect(|early| early.take_wal_of(&shards.member)).unwrap()
        }
        Backup::Base => late.unwrap(),
        Backup::Dump => Server::create(&bindir(), &[&pointing_at(shards.address.port)]),
        Backup::ColdCopy => shards.member.cold_copy(),
    };
    let member = match address {
        Address::Same => {
            shards.member.replace_files_with(&copy);
            &mut shards.member
        }
        Address::Other => &mut copy,
    };
    match kind {
        Backup::ToTheEndOfWal => member.recover_in_time(),
        _ => member.boot(),
    }
    if let Some(dump) = dump {
        let create = (database != "postgres").then_some("--create");
        run(member.client("pg_restore").args(["--exit-on-error", "--dbname=postgres"]).args(create).arg(dump));
        member.sql("CREATE EXTENSION IF NOT EXISTS idgen");
    }
    match address {
        Address::Same => shards.restore_allocator_and_check(allocator_backup, &shards.member, true),
        Address::Other => shards.restore_allocator_and_check(allocator_backup, &copy, matches!(kind, Backup::ColdCopy)),
    }
}

#[test]
fn a_member_that_is_rolled_forward_in_place_remembers_its_rows() {
    restore_both(Backup::ToTheEndOfWal, Address::Same, "postgres");
}

#[test]
fn a_member_that_is_rolled_forward_elsewhere_remembers_its_rows() {
    restore_both(Backup::ToTheEndOfWal, Address::Other, "postgres");
}

#[test]
fn a_member_that_is_rolled_forward_remembers_the_rows_of_its_second_database() {
    restore_both(Backup::ToTheEndOfWal, Address::Same, "second");
}

#[test]
fn a_members_backup_that_is_started_with_later_wal_remembers_its_rows() {
    restore_both(Backup::WithLaterWal, Address::Same, "postgres");
}

#[test]
fn a_members_dump_remembers_its_rows_in_place() {
    restore_both(Backup::Dump, Address::Same, "postgres");
}

#[test]
fn a_members_dump_remembers_its_rows_elsewhere() {
    restore_both(Backup::Dump, Address::Other, "postgres");
}

#[test]
fn the_dump_of_a_members_second_database_remembers_its_rows() {
    restore_both(Backup::Dump, Address::Other, "second");
}

#[test]
fn a_members_base_backup_remembers_its_rows() {
    restore_both(Backup::Base, Address::Other, "postgres");
}

#[test]
fn a_members_cold_copy_remembers_its_rows() {
    restore_both(Backup::ColdCopy, Address::Other, "postgres");
}

#[test]
fn a_members_promoted_standby_remembers_its_rows() {
    let mut shards = Shards::start("postgres");
    let backup = shards.allocator.backup(&[]);
    let mut standby = shards.member.backup(&[]);
    shards.fill_member();
    // So the standby learns nothing from the allocator.
    shards.allocator.crash();
    standby.follow(shards.member.port);
    standby.catch_up_with(&shards.member);
    shards.member.crash();
    standby.promote();
    shards.restore_allocator_and_check(backup, &standby, true);
}

#[test]
fn a_member_that_could_not_write_its_folder_forgets_nothing() {
    let mut shards = Shards::start("postgres");
    let backup = shards.allocator.backup(&[]);
    let folder = shards.member.data().join("idgen");
    let allow = |mode| run(command("chmod").args(["-R", mode]).arg(&folder));
    allow("u-w");
    let mut session = shards.member.connect();
    // A member that cannot remember may refuse.
    let refusal = (0..MANY / 1000).find_map(|_| shards.ledger.try_insert(&mut session, 1000).err());
    assert!(refusal.as_ref().is_none_or(|refusal| refusal.0.starts_with('5')), "{refusal:?}");
    shards.allocator.crash();
    shards.member.stop();
    allow("u+w");
    shards.member.boot();
    shards.restore_allocator_and_check(backup, &shards.member, true);
}
