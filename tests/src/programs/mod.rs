//! Seeded random programs, with plain PostgreSQL as the judge of adoption.
//!
//! Each program runs on a plain and on an adopted database. Every result, error, notice and dump must be the same,
//! but for what `exceptions.rs` lists. A seed gives the same program on the same version of PostgreSQL.

mod database;
mod exceptions;
mod generator;
mod grammar;
mod script;
mod shrink;
mod statements;
mod step;
mod trial;

pub use script::compare_script;

use std::ops::Range;
use trial::{Servers, Trial};

/// Shrinking takes far longer than a program does.
const MOST_SHRUNK: usize = 3;

/// Panics with a shrunk program if the databases differ.
pub fn compare(seed: u64) {
    compare_all(seed..seed + 1);
}

/// The set that `make test` runs.
pub fn quick_set() {
    compare_all(0..16);
}

/// The set that `make compat` runs.
pub fn long_set() {
    compare_all(100..145);
}

/// The same for many seeds, on one pair of servers. It prints each difference as it finds it.
pub fn compare_all(seeds: Range<u64>) {
    let mut servers = Servers::start();
    let (mut failed, mut steps, mut errors, mut adopting) = (Vec::new(), 0, 0, 0);
    for seed in seeds.clone() {
        let mut trial = Trial::begin(&mut servers);
        let outcome = generator::run(&mut trial, seed);
        steps += trial.steps.len();
        errors += trial.errors;
        adopting += usize::from(trial.steps.iter().any(|step| step.action == step::ADOPT));
        let Err(difference) = outcome else { continue };
        let program = trial.steps;
        failed.push(seed);
        if failed.len() <= MOST_SHRUNK {
            let (program, difference) = shrink::shrink(&mut servers, program, difference);
            println!("-- Seed {seed} differs. Shrunk:\n{}{difference}", step::script(&program));
        } else {
            println!("-- Seed {seed} differs at:\n{}\n{difference}", program.last().unwrap().action.text());
        }
    }
    drop(servers);
    println!("Seeds {seeds:?} took {steps} steps, of which plain PostgreSQL refused {errors}. {adopting} adopted.");
    assert!(2 * adopting >= seeds.clone().count(), "too few of the programs came to adopt their schema");
    assert!(failed.is_empty(), "{} of the seeds {seeds:?} differ: {failed:?}", failed.len());
}
