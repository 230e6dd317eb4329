//! Runs the SQL in the manual.

use idgen_tests::sandbox::{self, bindir};
use idgen_tests::{Server, server::LOCAL};

pub fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn the_readme_works_on_a_new_server() {
    let readme = include_str!("../../README.md");
    let mut server = Server::create(&bindir(), &["shared_preload_libraries = ''", blocks(readme, "ini")[0]]);
    server.boot();
    blocks(readme, "sql").into_iter().for_each(|block| drop(server.sql(block)));
    assert_eq!(server.sql("SELECT snowflake_node(id), number, link FROM orders"), "0|1|1");
}

/// A first server, the settings of its members, and what gives them their role, as the page sets them up.
fn fleet_by_getting_started() -> (Server, String, impl Fn(&Server)) {
    let page = include_str!("../../docs/getting-started.md");
    let [local, member] = blocks(page, "ini")[..] else { panic!() };
    let mut first = Server::create(&bindir(), &["shared_preload_libraries = ''", local]);
    first.boot();
    let address = format!("host=127.0.0.1 port={} dbname=postgres", first.port);
    let member =
        member.replace("host=first.internal dbname=app", &address).replace("passfile=/etc/postgresql/idgen.pass", "");
    let role = blocks(page, "sql")[1].replace("choose-a-password", &sandbox::PASSWORD);
    (first, member, move |first: &Server| drop(first.sql(&role)))
}

#[test]
fn getting_started_works() {
    let [single, _, shard, members] = blocks(include_str!("../../docs/getting-started.md"), "sql")[..] else {
        panic!()
    };
    let (first, settings, add_role) = fleet_by_getting_started();
    assert!(first.sql(single).contains("\n1|0|"));
    add_role(&first);
    let _shards = ["1001|1", "3001|2"].map(|expected| {
        let mut server = Server::create(&bindir(), &["shared_preload_libraries = ''", &settings]);
        server.boot();
        assert_eq!(server.sql(shard), expected);
        server.await_true(&format!("({}) > 0", Server::held("orders")));
        server
    });
    assert_eq!(first.sql(members), "2");
}

#[test]
fn an_application_goes_to_three_shards_and_back() {
    let [dry_run, adopt, insert, migrate, columns, recover, revert, uninstall] =
        blocks(include_str!("../../docs/adopting.md"), "sql")[..]
    else {
        panic!()
    };
    let (first, settings, add_role) = fleet_by_getting_started();
    first.sql("CREATE TABLE orders (id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY)");
    let mut keys = vec![first.number(insert)];
    assert_eq!(
        [dry_run, adopt].map(|block| first.sql(block)),
        ["orders|id|orders|would adopt|", "orders|id|orders|adopted|"]
    );
    add_role(&first);
    let schema = first.dump(&["--schema-only", "--no-privileges"]);
    let shards = [(); 2].map(|()| Server::from_dump(&schema, &[&settings]));
    for server in shards.iter().chain([&first]) {
        keys.extend([server.number(insert), -server.number(migrate)]);
        assert!(server.sql(columns).lines().all(|row| row.contains("|segment|")));
    }
    drop(shards);
    idgen_tests::until("the shards are retired", || first.sql(recover) != "{}");
    assert_eq!(first.sql(revert), "orders|id|reverted|\nrefunds|id|reverted|");
    first.sql(uninstall);
    assert!(first.number(insert) > *keys.iter().max().unwrap());
    assert_eq!(keys.iter().collect::<std::collections::HashSet<_>>().len(), 7);
}

#[test]
fn the_examples_work() {
    let server = Server::start(&[LOCAL]);
    let mut last_values = Vec::new();
    for block in blocks(include_str!("../../docs/examples.md"), "sql") {
        if block.contains("pg_partman") && !sandbox::has_extension("pg_partman") {
            crate::skipped("pg_partman is not installed, so its example is left out");
        } else {
            last_values.push(server.sql(block).rsplit(['\n', '|']).next().unwrap().to_owned());
        }
    }
    assert_eq!(last_values[..3], ["https://example.com/pricing", "see you there", "1"]);
    assert!(last_values.len() >= 7 && last_values[3..].iter().all(|value| value == "t"), "{last_values:?}");
}

#[test]
fn the_routing_recipes_work() {
    let [example, table, parent_tables, lookups, direct, growth] =
        blocks(include_str!("../../docs/routing.md"), "sql")[..]
    else {
        panic!()
    };
    let parent = Server::start(&[LOCAL]);
    let shards = [(); 8].map(|()| Server::member(parent.port, &[]));
    sandbox::name_services(shards.iter().enumerate().map(|(k, shard)| (format!("shard{k}"), shard.port)));
    assert_eq!(parent.sql(example), "2|2");
    shards.iter().for_each(|shard| drop(shard.sql(table)));
    parent.sql(parent_tables);
    assert_eq!(
        parent.sql(lookups),
        "Foreign Scan on orders_2 orders\nForeign Scan on customer_orders_2 customer_orders"
    );
    shards[2].sql(direct);

    let all = "SELECT id, customer FROM orders ORDER BY id";
    let before = parent.sql(all);
    let each_is_where_its_id_says = |servers: &[Server]| {
        let mut sessions: Vec<_> = servers.iter().chain([&parent]).map(Server::connect).collect();
        for (id, customer) in before.lines().map(|row| row.split_once('|').unwrap()) {
            let routed = id.parse::<usize>().unwrap() % servers.len();
            for index in [routed, servers.len()] {
                assert_eq!(sessions[index].sql(&format!("SELECT customer FROM orders WHERE id = {id}")), customer);
            }
        }
    };
    assert_eq!(before.lines().count(), 1001);
    each_is_where_its_id_says(&shards[..4]);
    parent.sql(growth);
    each_is_where_its_id_says(&shards);
    assert_eq!(
        [parent.sql(all), parent.sql("SELECT count(*) FROM customer_orders WHERE customer = 6")],
        [before, "2".into()]
    );
}
