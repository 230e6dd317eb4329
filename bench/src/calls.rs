//! What each call costs in a query, beside its peers and beside 0.2.0.

use crate::cost::{self, Subject};
use crate::functions::{self, Function, NEW, RELEASED};
use crate::{SETTINGS, chart, floor, header, median, ratio, seconds};
use idgen_tests::Server;
use idgen_tests::server::LOCAL;

const AMONG_MANY: &str = "segment_next, 4,000 tags in use";
const VARYING: &str = "segment_next, tag varies over 4,000";

const COMPARISONS: [(&str, &str); 25] = [
    ("segment_next", "nextval"),
    ("segment_next", "nextval, CACHE 1000"),
    ("nextval, adopted", "nextval"),
    ("snowflake_next", "nextval"),
    ("snowflake_next", "pgEdge nextval"),
    ("segment_next", "segment_next, routed"),
    ("snowflake_next", "snowflake_next, routed"),
    ("snowflake_time", "pgEdge get_epoch"),
    ("snowflake_node", "pgEdge get_node"),
    ("snowflake_sequence", "pgEdge get_count"),
    ("base62_encode", "adjust encode"),
    ("base62_decode", "adjust decode"),
    ("permuteseq encrypt, width 7", "opaque_encode, width 7"),
    ("permuteseq decrypt, width 7", "opaque_decode, width 7"),
    ("permuteseq encrypt, width 11", "opaque_encode, width 11"),
    ("permuteseq decrypt, width 11", "opaque_decode, width 11"),
    ("uuid7_next", "gen_random_uuid"),
    ("ulid_next", "gen_random_uuid"),
    ("uuid7_next", "uuidv7"),
    ("uuid7_next", "pg_uuidv7 generate"),
    ("uuid7_time", "pg_uuidv7 time"),
    ("segment_next", AMONG_MANY),
    ("segment_next", "segment_next, tag varies over 4"),
    ("segment_next", VARYING),
    ("segment_next", "segment_next, scoped"),
];

fn subject(server: &Server, function: Function) -> (String, Subject<'_>) {
    let ((name, call, input), count) = (function, functions::rows_for(server, function));
    (name.into(), Subject { server, call, rows: format!("SELECT {input} AS n FROM large LIMIT {count}"), count })
}

pub fn run(server: &Server) {
    let [crowded, adopted] = [(); 2].map(|()| Server::start(&[LOCAL, SETTINGS]));
    let old = Server::released("0.2.0", &[LOCAL, SETTINGS]);
    [server, &adopted].into_iter().chain(&old).for_each(functions::prepare);
    functions::adopt(&adopted);
    crowded.sql(
        "SELECT segment_create('tenant_' || n, step => 1000000) FROM generate_series(0, 3999) n;
         CREATE TABLE few AS SELECT 'tenant_' || n % 4 AS n FROM generate_series(1, 100000) n;
         CREATE TABLE many AS SELECT 'tenant_' || n * 7 % 4000 AS n FROM generate_series(1, 100000) n",
    );
    crowded.sql("SELECT count(segment_next(n)) FROM many");

    let mut subjects = Vec::new();
    for function in RELEASED {
        subjects.push(subject(server, function));
        subjects.extend(
            old.iter().map(|old| subject(old, function)).map(|(name, subject)| (format!("0.2.0's {name}"), subject)),
        );
    }
    subjects
        .extend(NEW.map(|function| subject(if function.0.contains("adopted") { &adopted } else { server }, function)));
    subjects.extend(functions::peers(server).into_iter().map(|function| subject(server, function)));
    let tagged = |call, table| Subject { rows: format!("TABLE {table}"), ..Subject::over_numbers(&crowded, call) };
    subjects.push((AMONG_MANY.into(), tagged("segment_next('tenant_2000')", "few")));
    subjects.push(("segment_next, tag varies over 4".into(), tagged("segment_next(n)", "few")));
    subjects.push((VARYING.into(), tagged("segment_next(n)", "many")));

    let (names, subjects): (Vec<_>, Vec<_>) = subjects.into_iter().unzip();
    let [one, two] = [1, 2].map(|clients| cost::measure(&subjects, clients));
    let cost = |wanted: &str| names.iter().position(|name| name == wanted).map(|index| [&one[index], &two[index]]);
    header(&["net cost of a call, ns", "1 client", "2 clients", "times as fast as 0.2.0"]);
    let mut medians = Vec::new();
    for (name, [one, two]) in
        names.iter().filter(|name| !name.starts_with("0.2.0")).map(|name| (name, cost(name).unwrap()))
    {
        let gain =
            cost(&format!("0.2.0's {name}")).map_or_else(String::new, |[old, _]| format!("{:.2}", ratio(old, one)));
        println!("| {name} | {:.1} | {:.1} | {gain} |", median(one), median(two));
        medians.push((name.as_str(), median(one)));
    }
    header(&["times as fast", "beside", "1 client", "2 clients"]);
    for (ours, theirs) in COMPARISONS {
        if let (Some(a), Some(b)) = (cost(ours), cost(theirs)) {
            println!("| {ours} | {theirs} | {:.1} | {:.1} |", ratio(b[0], a[0]), ratio(b[1], a[1]));
        }
    }
    floor::run();
    sustained(server);
    chart::draw(&medians);
}

/// The first query uses up the second that a burst may borrow.
fn sustained(server: &Server) {
    header(&["snowflake_next, sustained", "IDs a second", "of the layout's 4,096,000"]);
    for clients in [1, 2] {
        let mut sessions: Vec<_> = (0..clients).map(|_| server.connect()).collect();
        let mut draw = |ids: usize| {
            let query =
                &cost::query("snowflake_next()", &format!("(SELECT generate_series(1, {})) t", ids / 8 / clients));
            seconds(|| {
                std::thread::scope(|scope| {
                    sessions.iter_mut().for_each(|session| drop(scope.spawn(|| session.sql(query))))
                })
            })
        };
        draw(16_000_000);
        let rate = 32e6 / draw(32_000_000);
        println!("| {clients} client(s) | {rate:.0} | {:.1}% |", rate / 40_960.0);
    }
}
