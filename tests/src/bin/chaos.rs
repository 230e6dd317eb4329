//! `make chaos ARGS="[seed [faults [moves [ids]]]]"`: the long campaign.

use idgen_tests::campaign::{self, Outcome, Tally};

fn main() {
    let argument = |index| std::env::args().nth(index).map(|text| text.parse::<usize>().expect("ARGS are numbers"));
    let seed = argument(1).map_or_else(|| rand::random::<u32>().into(), |seed| seed as u64);
    let (faults, moves, ids) = (argument(2).unwrap_or(1000), argument(3).unwrap_or(300), argument(4).unwrap_or(0));
    println!("Seed {seed}: running until there have been {faults} faults, {moves} of them operators' moves.");
    let started = std::time::Instant::now();
    let Outcome { done: Tally { faults, moves, ids }, calls, unpredicted, .. } =
        campaign::run(seed, Tally { faults, moves, ids });
    println!(
        "{faults} faults, {moves} of them moves, and {ids} IDs in {} s: no duplicate, no ID out of order, and recovery after each.",
        started.elapsed().as_secs()
    );
    println!("{} calls were served, and {} were refused or stalled.", calls.served, calls.failed);
    assert!(unpredicted.is_empty(), "the manual does not predict these:\n{}", unpredicted.join("\n"));
}
