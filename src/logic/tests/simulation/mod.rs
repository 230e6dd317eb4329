//! The fleet's real code on simulated servers, under random faults and operators' moves.

pub mod disk;
mod excuses;
mod hints;
mod host;
pub mod judge;
pub mod moves;
mod run;
mod schedule;
pub mod server;
mod service;
mod sessions;
mod steps;
mod store;
pub mod unknowable;
mod worker;
pub mod world;

use crate::logic::fleet::allocator::state::State;
use crate::logic::fleet::protocol::Request;
use crate::logic::name::clip;
use crate::logic::time::Millis;
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use schedule::{STEPS, Step, TAGS};
use server::Common;
pub use server::Server;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use std::time::Instant;
use unknowable::Unknowable;
use world::World;

const STEPS_IN_A_SCHEDULE: usize = 50;
const QUICK_SEEDS: Range<u64> = 0..1000;

#[derive(Clone)]
struct Plan {
    failover_skip: u32,
    reserve: Millis,
    steps: Vec<Step>,
}

#[derive(Default)]
struct Outcome {
    faults: u64,
    /// All, those refused, and those that a reserve had to serve.
    calls: [u64; 3],
    objection: Option<String>,
    trace: Vec<String>,
    transitions: BTreeSet<(State, State)>,
    excused: BTreeSet<Unknowable>,
}

impl Outcome {
    fn add_counts(&mut self, other: &Outcome) {
        self.faults += other.faults;
        self.calls = std::array::from_fn(|i| self.calls[i] + other.calls[i]);
    }
}

/// One server, with the first tag.
fn begin(common: Common) -> (World, Rc<Server>) {
    let world = World::new(common);
    let first = world.add_empty(None);
    world.submit(
        &first,
        Request::Create { tag: clip(TAGS[0]), start: 1, steps: STEPS, if_not_exists: true, is_for_sequence: false },
    );
    world.back_up(&first);
    world.pass(3000);
    (world, first)
}

impl Plan {
    fn new(seed: u64) -> Plan {
        let mut chance = SmallRng::seed_from_u64(seed);
        Plan {
            failover_skip: if chance.random_ratio(1, 8) { 0 } else { 64 },
            reserve: if chance.random_ratio(1, 4) { 0 } else { 3_000_000 },
            steps: schedule::generate(&mut chance, STEPS_IN_A_SCHEDULE),
        }
    }

    fn run(&self, is_traced: bool) -> Outcome {
        let (notes, is_verbose) = (is_traced.then(RefCell::default), is_traced && setting("VERBOSE").is_some());
        let (world, _) = begin(Common { is_verbose, notes, ..Common::new(self.failover_skip, self.reserve) });
        let mut outcome = Outcome::default();
        for &step in &self.steps {
            let Some(done) = world.take(step) else { continue };
            outcome.faults += u64::from(step.is_fault());
            if let Some(notes) = &world.common.notes {
                outcome.trace.push(format!("{:?} {done}", step.action));
                outcome.trace.extend(notes.take().iter().map(|note| format!("    {note}")));
            }
            if world.common.judge.borrow().objection.is_some() {
                break;
            }
        }
        let service::Service { calls, refused, served_alone, .. } = *world.common.service.borrow();
        outcome.calls = [calls, refused, served_alone];
        if world.common.judge.borrow().objection.is_none() {
            world.settle();
            outcome.trace.extend(is_traced.then(|| "The faults end.".into()));
            outcome.trace.extend(world.common.notes.iter().flat_map(RefCell::take).map(|note| format!("    {note}")));
        }
        let judge::Judge { objection, transitions, excused, .. } = world.common.judge.take();
        Outcome { objection, transitions, excused, ..outcome }
    }

    /// Leaves out steps for as long as it still fails in the same way.
    fn shrink(mut self) -> Plan {
        let kind_of =
            |plan: &Plan| plan.run(false).objection.map(|text| ["rule", "stuck"].map(|word| text.contains(word)));
        let kind = kind_of(&self);
        for size in [32, 16, 8, 4, 2, 1, 1, 1] {
            let mut end = self.steps.len();
            while end > 0 {
                let mut shorter = self.clone();
                shorter.steps.drain(end.saturating_sub(size)..end);
                if kind_of(&shorter) == kind {
                    self = shorter;
                }
                end = end.saturating_sub(size);
            }
        }
        self
    }
}

fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

fn explain(seed: u64) -> String {
    let plan = Plan::new(seed).shrink();
    let (Outcome { objection, trace, .. }, Plan { failover_skip, reserve, .. }) = (plan.run(true), plan);
    let head =
        format!("seed {seed}, failover_skip {failover_skip}, reserve {reserve} ms: {}", objection.unwrap_or_default());
    format!("{head}\n{}\nFor every message, run: make simulate SEED={seed} FAULTS=0 VERBOSE=1", trace.join("\n"))
}

/// Panics at the first objection.
fn simulate(seeds: impl Iterator<Item = u64>) -> Outcome {
    let mut all = Outcome::default();
    for seed in seeds {
        let outcome = Plan::new(seed).run(false);
        assert!(outcome.objection.is_none(), "{}", explain(seed));
        all.add_counts(&outcome);
        all.transitions.extend(outcome.transitions);
        all.excused.extend(outcome.excused);
    }
    all
}

fn quick() -> &'static Outcome {
    static OUTCOME: std::sync::LazyLock<Outcome> = std::sync::LazyLock::new(|| simulate(QUICK_SEEDS));
    &OUTCOME
}

#[test]
fn no_fault_repeats_a_value_breaks_a_rule_or_stops_the_fleet() {
    assert_eq!(quick().excused.len(), 6, "an excuse that is never needed should go: {:?}", quick().excused);
    assert!(quick().calls[2] > 100, "too few calls needed a reserve: {:?}", quick().calls);
}

#[test]
fn the_diagram_has_the_transitions_that_happen_and_no_others() {
    let page = include_str!("../../../../docs/uniqueness.md");
    let diagram =
        page.lines().skip_while(|line| !line.contains("stateDiagram-v2")).take_while(|line| !line.contains("```"));
    let arrows = diagram.filter(|line| line.contains("-->") && !line.contains("[*]"));
    let drawn: BTreeSet<_> = arrows.filter_map(|line| Some(line.split(':').next()?.trim().to_owned())).collect();
    let arrow = |(from, to): &(State, State)| format!("{from:?} --> {to:?}");
    let mut seen: BTreeSet<_> = quick().transitions.iter().map(arrow).collect();
    // Some come once in a thousand schedules, and any change to the protocol moves them to other seeds.
    for seed in QUICK_SEEDS.end..10 * QUICK_SEEDS.end {
        if seen.is_superset(&drawn) {
            break;
        }
        seen.extend(simulate(seed..seed + 1).transitions.iter().map(arrow));
    }
    assert_eq!(drawn, seen);
}

#[test]
#[ignore = "make simulate runs it"]
fn long() {
    let (began, first) = (Instant::now(), setting("SEED").unwrap_or(QUICK_SEEDS.end));
    let share = setting("FAULTS").unwrap_or(1_000_000) / 2;
    let run = |thread: u64| {
        let (mut done, mut seeds) = (Outcome::default(), (first + thread..).step_by(2));
        while done.faults < share || done.faults + thread == 0 {
            done.add_counts(&simulate(seeds.next().into_iter()));
        }
        done
    };
    let mut all = Outcome::default();
    std::thread::scope(|scope| {
        for thread in [0, 1].map(|thread| scope.spawn(move || run(thread))) {
            all.add_counts(&thread.join().expect("the simulation has found something"));
        }
    });
    let Outcome { faults, calls: [calls, refused, alone], .. } = all;
    println!("{faults} faults in {:.0?}, from seed {first}", began.elapsed());
    println!("{calls} calls, of which {refused} were refused, and {alone} had to be served from a reserve");
}
