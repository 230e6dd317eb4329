//! The fleet's real code on simulated servers, under random faults and operators' moves.

mod disk;
mod judge;
mod moves;
mod schedule;
mod server;
mod store;
mod world;

use crate::logic::fleet::protocol::Request;
use crate::logic::name::clip;
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use schedule::{STEPS, Step, TAGS};
use server::Common;
use std::cell::RefCell;
use world::World;

const STEPS_IN_A_SCHEDULE: usize = 50;

#[derive(Clone)]
struct Plan {
    failover_skip: u32,
    steps: Vec<Step>,
}

#[derive(Default)]
struct Outcome {
    faults: u64,
    objection: Option<String>,
    trace: Vec<String>,
}

impl Plan {
    fn new(seed: u64) -> Plan {
        let mut chance = SmallRng::seed_from_u64(seed);
        Plan {
            failover_skip: if chance.random_ratio(1, 8) { 0 } else { 64 },
            steps: schedule::generate(&mut chance, STEPS_IN_A_SCHEDULE),
        }
    }

    fn run(&self, is_traced: bool) -> Outcome {
        let (chance, notes) = (SmallRng::seed_from_u64(0).into(), is_traced.then(RefCell::default));
        let world = World::new(Common { elapsed: 0.into(), chance, failover_skip: self.failover_skip, notes });
        let first = world.add_empty(None);
        world.submit(
            &first,
            Request::Create { tag: clip(TAGS[0]), start: 1, steps: STEPS, if_not_exists: true, is_for_sequence: false },
        );
        world.back_up(&first);
        world.pass(3000);
        let mut outcome = Outcome::default();
        for &step in &self.steps {
            let Some(done) = world.take(step) else { continue };
            outcome.faults += u64::from(step.is_fault());
            if let Some(notes) = &world.common.notes {
                outcome.trace.push(format!("{:?} {done}", step.action));
                outcome.trace.extend(notes.take().iter().map(|note| format!("    {note}")));
            }
            outcome.objection = world.judge.borrow_mut().objection.take();
            if outcome.objection.is_some() {
                break;
            }
        }
        if outcome.objection.is_none() {
            world.settle();
            outcome.trace.extend(world.common.notes.iter().flat_map(RefCell::take));
            outcome.objection = world.judge.borrow_mut().objection.take();
        }
        outcome
    }

    /// Leaves out steps for as long as it still fails.
    fn shrink(mut self) -> Plan {
        for size in [32, 16, 8, 4, 2, 1, 1, 1] {
            let mut end = self.steps.len();
            while end > 0 {
                let mut shorter = self.clone();
                shorter.steps.drain(end.saturating_sub(size)..end);
                if shorter.run(false).objection.is_some() {
                    self = shorter;
                }
                end = end.saturating_sub(size);
            }
        }
        self
    }
}

/// Until the protocol is mended, this lists each kind of duplicate that it finds.
#[test]
#[ignore = "it finds duplicates"]
fn survey() {
    let (began, mut kinds, mut faults, mut failures) =
        (std::time::Instant::now(), std::collections::BTreeSet::new(), 0, 0);
    let seeds: u64 = std::env::var("SEEDS").unwrap().parse().unwrap();
    for seed in 0..seeds {
        let outcome = Plan::new(seed).run(false);
        faults += outcome.faults;
        if outcome.objection.is_some() {
            failures += 1;
            let plan = Plan::new(seed).shrink();
            let mut kind: Vec<_> =
                plan.steps.iter().filter(|step| step.is_fault()).map(|step| format!("{:?}", step.action)).collect();
            kind.sort();
            kind.dedup();
            let Outcome { objection, trace, .. } = plan.run(true);
            let line = if objection.as_ref().unwrap().contains("Node") { "node" } else { "tag" };
            if kinds.insert((kind.clone(), line, plan.failover_skip, plan.steps.len())) {
                println!(
                    "== {kind:?} {line} skip {} seed {seed}, {faults} faults, {:.1?}\n{}\n{}",
                    plan.failover_skip,
                    began.elapsed(),
                    trace.join("\n"),
                    objection.unwrap()
                );
            }
        }
    }
    println!("{failures} of {seeds} schedules failed, {faults} faults, {:.1?}", began.elapsed());
}
