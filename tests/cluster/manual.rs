//! Runs the SQL in the README and in docs/examples.md.

use idgen_tests::sandbox::bindir;
use idgen_tests::{Server, server::LOCAL};

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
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

#[test]
fn the_examples_work() {
    let server = Server::start(&[LOCAL]);
    let results: Vec<_> =
        blocks(include_str!("../../docs/examples.md"), "sql").into_iter().map(|block| server.sql(block)).collect();
    let last_rows: Vec<_> = results.iter().map(|rows| rows.lines().last().unwrap()).collect();
    assert_eq!(last_rows, ["https://example.com/pricing", "see you there", "1"]);
}
