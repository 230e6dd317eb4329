//! `make chaos ARGS="[seed [faults [ids]]]"`: the long fault campaign.

fn main() {
    let argument = |index| std::env::args().nth(index).map(|text| text.parse::<usize>().expect("ARGS are numbers"));
    let seed = argument(1).map_or_else(|| rand::random::<u32>().into(), |seed| seed as u64);
    let (faults, ids) = (argument(2).unwrap_or(1000), argument(3).unwrap_or(100_000_000));
    println!("Seed {seed}: running until there have been {faults} faults and {ids} IDs.");
    let started = std::time::Instant::now();
    let (faults, ids) = idgen_tests::campaign::run(seed, faults, ids);
    println!(
        "{faults} faults and {ids} IDs in {} s: no duplicate, no ID out of order, and recovery after each.",
        started.elapsed().as_secs()
    );
}
