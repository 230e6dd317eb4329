//! Follows the runbooks in docs/operations.md, step by step.

use crate::manual::blocks;
use idgen_tests::server::{LOCAL, conninfo, pointing_at};
use idgen_tests::{Ledger, Server};

const ORDERS: &str = "CREATE TABLE orders (id serial PRIMARY KEY); SELECT idgen_adopt_schema('public')";
const PATIENT: &str = "idgen.grant_timeout = 1min";

fn steps<const N: usize>(title: &str) -> [&'static str; N] {
    let runbook = include_str!("../../docs/operations.md")
        .split("\n#")
        .find(|section| section.starts_with(&format!("## {title}\n")));
    blocks(runbook.unwrap(), "sql").try_into().unwrap()
}

#[test]
fn refreshing_staging() {
    let [detach, list, retire] = steps("Refreshing staging");
    let (allocator, ledger) = (Server::local(&[]), Ledger::default());
    let shard = Server::member(allocator.port, &[]);
    shard.sql(ORDERS);
    ledger.try_insert(&mut shard.connect(), 5000).unwrap();
    let mut staging = shard.backup(&["cluster_name = 'staging'"]);
    staging.boot();
    allocator.await_true("SELECT count(*) = 2 FROM idgen.members");

    staging.sql(detach);
    let name = allocator.sql(list).lines().find(|name| name.starts_with("staging")).unwrap().to_owned();
    assert_eq!(allocator.sql(&retire.replace("staging.internal:5432", &name)), "t");
    staging.sql("INSERT INTO orders SELECT FROM generate_series(1, 50000)");
    ledger.try_insert(&mut shard.connect(), 5000).unwrap();
    assert_eq!(allocator.number("SELECT count(*) FROM idgen.members"), 1);
    ledger.check();
}

#[test]
fn losing_a_whole_site() {
    let [point, list, retire, resync] = steps("Losing a whole site");
    let (allocator, ledger) = (Server::local(&[PATIENT]), Ledger::default());
    let [lost, survivor] = [(); 2].map(|()| Server::member(allocator.port, &[PATIENT]));
    let insert = |server: &Server| ledger.try_insert(&mut server.connect(), 30_000).unwrap();
    for shard in [&allocator, &lost, &survivor] {
        shard.sql(ORDERS);
        insert(shard);
    }
    let [mut new_allocator, mut new_shard] = [&allocator, &lost].map(|server| server.backup(&[]));
    [&allocator, &lost, &survivor].into_iter().for_each(insert);
    survivor.await_memory();
    drop((allocator, lost));
    insert(&survivor);

    new_allocator.boot();
    let point_at_it = |server: &Server| {
        let address = "host=ids.site2.internal dbname=app user=idgen_member passfile=/etc/postgresql/idgen.pass";
        point.replace(address, &conninfo(new_allocator.port)).lines().for_each(|statement| drop(server.sql(statement)))
    };
    point_at_it(&survivor);
    idgen_tests::until("only the lost shard is missing", || new_allocator.sql(list).lines().count() == 1);
    assert_eq!(new_allocator.sql(retire), "t");
    new_allocator.await_true("idgen_status()->>'waiting_for' IS NULL");
    new_shard.configure(&[&pointing_at(new_allocator.port)]);
    new_shard.boot();
    for shard in [&new_allocator, &new_shard] {
        shard.sql(resync);
    }
    [&new_allocator, &new_shard, &survivor].into_iter().for_each(insert);
    ledger.check();
}

#[test]
fn a_blue_green_move_and_its_rollback() {
    let [publish, subscribe, cut_over, follow_back, roll_back] = steps("A blue/green move");
    let settings = [LOCAL, "wal_level = logical"];
    let (blue, ledger) = (Server::start(&settings), Ledger::default());
    let insert = |server: &Server| ledger.try_insert(&mut server.connect(), 30_000);
    blue.sql(ORDERS);
    insert(&blue).unwrap();
    let green = Server::from_dump(&blue.dump(&["--schema-only"]), &settings);
    let run = |server: &Server, step: &str| {
        let step = step
            .replace("host=blue dbname=app", &conninfo(blue.port))
            .replace("host=green dbname=app", &conninfo(green.port));
        step.split_inclusive(';').for_each(|statement| drop(server.sql(statement)));
    };
    let await_rows = |to: &Server, from: &Server| {
        let count = "SELECT count(*) FROM orders";
        to.await_true(&format!("({count}) = {}", from.sql(count)));
    };

    run(&blue, publish);
    run(&green, subscribe);
    insert(&blue).unwrap();
    insert(&green).unwrap_err().says("is stale");
    await_rows(&green, &blue);
    run(&green, cut_over);
    run(&blue, follow_back);
    insert(&green).unwrap();
    insert(&blue).unwrap_err().says("is stale");
    await_rows(&blue, &green);
    run(&blue, roll_back);
    insert(&blue).unwrap();
    ledger.check();
}
