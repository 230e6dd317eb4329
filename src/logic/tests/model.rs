//! Runs the lock-free code under loom, through every interleaving that the memory model allows.

use super::{LAYOUT, T};
use crate::logic::codes::sortable::Stamp;
use crate::logic::draw::block::Block;
use crate::logic::draw::pick::{Pick, Residue};
use crate::logic::draw::snowflake::{Generator, Moment, Policy};
use crate::logic::draw::window::{Taken, Window};
use crate::logic::time::{Monotonic, UnixTime};
use loom::sync::atomic::AtomicU64;
use loom::thread::{self, JoinHandle};
use std::sync::Arc;

fn spawn<S: 'static, R: 'static>(shared: &Arc<S>, work: impl FnOnce(&S) -> R + 'static) -> JoinHandle<R> {
    let shared = shared.clone();
    thread::spawn(move || work(&shared))
}

fn assert_distinct<V: Ord + std::fmt::Debug>(mut values: Vec<V>) {
    values.sort();
    assert!(values.is_sorted_by(|a, b| a < b), "{values:?}");
}

fn window(block: Block) -> Arc<Window<AtomicU64>> {
    let window = Window::empty();
    window.install(1, block);
    Arc::new(window)
}

fn generator(until: UnixTime) -> Arc<Generator<AtomicU64>> {
    let generator = Generator::closed();
    generator.open(LAYOUT, 1, T);
    generator.extend(LAYOUT, until);
    Arc::new(generator)
}

fn next(generator: &Generator<AtomicU64>, now: UnixTime) -> Option<u64> {
    generator.next(LAYOUT, Policy::Logical, Residue::ANY, Moment { now, monotonic: Monotonic(0), random: 0 }).ok()
}

#[test]
fn a_paused_caller_never_counts_into_the_next_block() {
    loom::model(|| {
        let window = window(Block { after: 0, last: 1 });
        let caller = spawn(&window, |window| [window.take(1, Pick::Next), window.take(1, Pick::Next)]);
        window.install(1, Block { after: 100, last: 102 });
        let mine = [window.take(1, Pick::Next), window.take(1, Pick::Next)];
        let values: Vec<_> =
            caller.join().unwrap().into_iter().chain(mine).flatten().map(|taken| taken.value).collect();
        assert!(values.iter().all(|value| [1, 101, 102].contains(value)), "{values:?}");
        assert_distinct(values);
    });
}

#[test]
fn a_caller_never_gets_the_value_of_the_tag_that_evicted_its_own() {
    loom::model(|| {
        let window = window(Block { after: 0, last: 5 });
        let caller = spawn(&window, |window| window.take(1, Pick::Next));
        window.install(2, Block { after: 100, last: 105 });
        assert!(caller.join().unwrap().is_none_or(|taken| taken.value == 1));
    });
}

#[test]
fn the_rest_of_a_block_can_be_served_again() {
    loom::model(|| {
        let window = window(Block { after: 0, last: 3 });
        let caller = spawn(&window, |window| window.take(1, Pick::Next));
        let rest = window.install(1, Block::default());
        window.install(1, rest);
        let mine = window.take(1, Pick::Next);
        assert_distinct(caller.join().unwrap().into_iter().chain(mine).map(|taken| taken.value).collect());
    });
}

#[test]
fn racing_callers_get_distinct_rising_snowflakes() {
    loom::model(|| {
        let generator = generator(T + 9);
        let callers = [T, T + 1].map(|now| {
            spawn(&generator, move |generator| {
                let first = next(generator, now).unwrap();
                let second = generator.next_beside(first, 4095, Residue::ANY).or_else(|| next(generator, now)).unwrap();
                assert!(first < second);
                [first, second]
            })
        });
        assert_distinct(callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect());
    });
}

#[test]
fn no_snowflake_escapes_a_change_of_lease() {
    loom::model(|| {
        let generator = generator(T + 5);
        let caller = spawn(&generator, |generator| [next(generator, T + 2), next(generator, T + 7)]);
        let handed_back = generator.close(LAYOUT);
        generator.open(LAYOUT, 2, T + 6);
        generator.extend(LAYOUT, T + 9);
        for parts in caller.join().unwrap().into_iter().flatten().map(|id| LAYOUT.unpack(id)) {
            let granted = if parts.node == 1 { T..(handed_back + 1).min(T + 5) } else { T + 6..T + 9 };
            assert!(granted.contains(&parts.time), "{parts:?}");
        }
    });
}

#[test]
fn racing_callers_get_distinct_stamps() {
    loom::model(|| {
        let last = Arc::new(AtomicU64::new(0));
        let callers = [T, T + 1]
            .map(|now| spawn(&last, move |last| [now, T + 1].map(|now| Stamp::next(last, now, || 0).uuid(0))));
        let ids = callers.map(|caller| caller.join().unwrap());
        assert!(ids.iter().all(|[first, second]| first < second));
        assert_distinct(ids.concat());
    });
}

#[test]
fn picks_of_every_kind_race_each_other_and_a_new_block() {
    let even = Pick::Congruent(Residue::new(0, 2).unwrap());
    for (theirs, mine) in [(Pick::Run(2), Pick::Next), (even, Pick::Run(2)), (even, even)] {
        loom::model(move || {
            let values = |pick, taken: Option<Taken>| {
                let count = if let Pick::Run(count) = pick { count as i64 } else { 1 };
                taken.into_iter().flat_map(move |taken| taken.value..taken.value + count).collect::<Vec<_>>()
            };
            let window = window(Block { after: 0, last: 4 });
            let caller = spawn(&window, move |window| values(theirs, window.take(1, theirs)));
            let mut all = values(mine, window.take(1, mine));
            let rest = window.install(1, Block { after: 100, last: 104 });
            all.extend(values(mine, window.take(1, mine)));
            all.extend(caller.join().unwrap());
            assert!(all.iter().all(|value| (1..=4).contains(value) || (101..=104).contains(value)), "{all:?}");
            all.extend(rest.after + 1..=rest.last);
            assert_distinct(all);
        });
    }
}

#[test]
fn a_routed_snowflake_races_a_plain_one() {
    loom::model(|| {
        let generator = generator(T + 9);
        let (first, third) = (next(&generator, T).unwrap(), Residue::new(2, 3).unwrap());
        let callers = [Residue::ANY, third].map(|residue| {
            spawn(&generator, move |generator| [(); 2].map(|()| generator.next_beside(first, 4095, residue).unwrap()))
        });
        let [plain, routed] = callers.map(|caller| caller.join().unwrap());
        assert_eq!(routed.map(|id| id % 3), [2, 2]);
        assert_distinct([plain, routed].concat());
    });
}
