use idgen_tests::{Generator::Snowflake, Ledger, campaign, campaign::Tally};
use std::time::Instant;

#[test]
fn a_short_campaign_finds_nothing() {
    let untried = campaign::run(1, Tally { faults: 43, moves: 22, ids: 1_000_000 }).untried;
    assert!(untried.is_empty(), "the campaign is too short for {untried:?}");
}

fn check(batches: &[(u16, &[i64])]) {
    let ledger = Ledger::default();
    batches.iter().for_each(|(server, ids)| ledger.record(Snowflake, *server, Instant::now(), ids.to_vec()));
    ledger.check();
}

#[test]
#[should_panic(expected = "repeated 1 IDs")]
fn the_checker_finds_a_duplicate_across_servers() {
    check(&[(1, &[1, 5]), (2, &[5, 9])]);
}

#[test]
#[should_panic(expected = "fell from 5 to 3")]
fn the_checker_finds_a_fall_on_one_server() {
    check(&[(1, &[1, 5]), (2, &[2]), (1, &[3, 9])]);
}
