//! What the hooks cost other queries, and how adoption grows with a schema.

use crate::{SETTINGS, header, in_turns, median, pgbench, ratio, seconds};
use idgen_tests::server::LOCAL;
use idgen_tests::{Server, sandbox};

const ROUNDS: usize = 25;

pub fn run(unadopted: &Server) {
    let (mut bare, adopted) = (
        Server::create(&sandbox::bindir(), &[SETTINGS, "shared_preload_libraries = ''"]),
        Server::start(&[LOCAL, SETTINGS]),
    );
    bare.boot();
    adopted.sql("CREATE TABLE t (id serial); SELECT idgen_adopt_schema('public')");
    let servers = [("without idgen", &bare), ("with nothing adopted", unadopted), ("with an adopted schema", &adopted)];
    servers
        .iter()
        .for_each(|(_, server)| drop(sandbox::run(server.client("pgbench").args(["--initialize", "--quiet"]))));
    let select = |server: &mut &Server| pgbench::rate(server, "--select-only --client=2 --jobs=2 --time=1", None);
    let rates = in_turns(&mut servers.map(|(_, server)| server), ROUNDS, select);
    header(&["pgbench -S", "transactions a second", "ratio"]);
    for ((name, _), own) in servers.iter().zip(&rates) {
        println!("| {name} | {:.0} | {:.3} |", median(own), ratio(own, &rates[0]));
    }

    let adopt = |tables: usize| {
        let server = Server::start(&[LOCAL, SETTINGS]);
        server.sql(&(0..tables).map(|n| format!("CREATE TABLE t{n} (id serial PRIMARY KEY);")).collect::<String>());
        let query = "SELECT count(*) FROM idgen_adopt_schema('public') WHERE outcome = 'adopted'";
        seconds(|| assert_eq!(server.number(query), tables as i64))
    };
    let rounds = [(); 3].map(|()| [100, 1000].map(adopt));
    let [few, many] = [0, 1].map(|column| rounds.map(|round| round[column]));
    header(&["idgen_adopt_schema", "100 tables, s", "1,000 tables, s", "ratio"]);
    println!("| empty tables | {:.2} | {:.2} | {:.1} |", median(&few), median(&many), ratio(&many, &few));
}
