//! Random programs, on a plain and on an adopted database.

use idgen_tests::programs;

#[test]
fn random_programs_cannot_tell_an_adopted_schema_from_a_plain_one() {
    programs::quick_set();
}

#[test]
#[ignore = "it runs the seeds that SEEDS names, as in SEEDS=7 or SEEDS=1000..2000"]
fn chosen_seeds() {
    let seeds = std::env::var("SEEDS").expect("SEEDS names a seed or a range");
    match seeds.split_once("..") {
        Some((first, end)) => programs::compare_all(first.parse().unwrap()..end.parse().unwrap()),
        None => programs::compare(seeds.parse().unwrap()),
    }
}
