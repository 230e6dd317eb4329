use super::seeded;
use crate::logic::draw::block::{Block, Steps, adapt};
use crate::logic::draw::pick::Pick;
use crate::logic::draw::slot::{Draw, RETRY, SlotKey};
use crate::logic::draw::slots::{Chain, Slots};
use crate::logic::draw::window::{Taken, Window};
use crate::logic::fleet::counter::CounterRow;
use crate::logic::fleet::record::{Record, Skips, Standing};
use crate::logic::name::clip;
use crate::logic::time::{Lsn, Monotonic};
use proptest::prelude::*;

const NOW: Monotonic = Monotonic(0);
const DURABLE: Lsn = Lsn(0);

pub fn with_table<R>(size: usize, test: impl FnOnce(&mut Slots, &[Window]) -> R) -> R {
    let windows: Vec<_> = (0..size).map(|_| Window::empty()).collect();
    let mut slots: Vec<_> = (0..size).map(|_| None).collect();
    test(&mut Slots::new(&mut slots, &mut vec![Chain::default(); size], &windows), &windows)
}

pub fn key(tag: usize) -> SlotKey {
    SlotKey::at_allocator(clip(&tag.to_string()))
}

#[test]
fn the_next_block_is_due_once_at_a_tenth() {
    let window: Window = Window::empty();
    window.install(1, Block { after: 0, last: 1000 });
    let due: Vec<_> = std::iter::from_fn(|| window.take(1, Pick::Next))
        .filter(|taken| taken.prefetch)
        .map(|taken| taken.value)
        .collect();
    assert_eq!(due, [101]);
}

#[test]
fn a_block_is_not_served_before_it_is_durable() {
    with_table(1, |table, _| {
        let handle = table.bind(&key(0), NOW).unwrap();
        let mut buffer = table.get(handle).unwrap();
        assert_eq!(buffer.draw(Pick::Next, Lsn(99), NOW), Draw::Dry);
        buffer.offer(Block { after: 0, last: 100 }, Lsn(100), NOW);
        assert_eq!(buffer.draw(Pick::Next, Lsn(99), NOW), Draw::Undurable(Lsn(100)));
        assert_eq!(buffer.draw(Pick::Next, Lsn(100), NOW), Draw::Value(Taken { value: 1, prefetch: false }));
    });
}

#[test]
fn a_slot_surrenders_exactly_what_nobody_has_taken() {
    with_table(1, |table, _| {
        let handle = table.bind(&key(0), NOW).unwrap();
        let mut buffer = table.get(handle).unwrap();
        assert_eq!(buffer.passed(), None);
        buffer.offer(Block { after: 0, last: 100 }, DURABLE, NOW);
        (0..3).for_each(|_| _ = buffer.draw(Pick::Next, DURABLE, NOW));
        buffer.offer(Block { after: 100, last: 300 }, DURABLE, NOW);
        assert_eq!((buffer.passed(), buffer.surrender()), (Some(3), Block { after: 3, last: 300 }));
        assert_eq!((buffer.surrender().size(), buffer.draw(Pick::Next, DURABLE, NOW)), (0, Draw::Dry));
    });
}

#[test]
fn a_counter_takes_back_only_its_last_block_and_only_when_alone() {
    let (alone, unused) = (Record::default(), Block { after: 3, last: 300 });
    let after = |mut row: CounterRow, record: &Record| {
        row.take_back(unused, record);
        row.value
    };
    let row = CounterRow::new(300, &alone, 1);
    assert_eq!(after(row, &alone), 3);
    assert_eq!(after(CounterRow { cut: 50, ..row }, &alone), 50);
    assert_eq!(after(CounterRow { value: 301, ..row }, &alone), 301);
    assert_eq!(after(CounterRow { tenure: row.tenure + 1, ..row }, &alone), 300);
    assert_eq!(after(row, &Record { standing: Standing::Allocator, ..alone }), 300);
}

#[test]
fn the_step_grows_under_load_and_shrinks_when_idle() {
    let steps = Steps::new(1000, 5000).unwrap();
    let sizes = [(1000, 10), (4000, 10), (4000, 100_000), (4000, 300_000), (4000, i64::MAX)];
    assert_eq!(sizes.map(|(previous, elapsed)| steps.allow(adapt(previous, elapsed))), [2000, 5000, 4000, 2000, 1000]);
}

#[test]
fn the_last_block_ends_at_the_end_of_bigint() {
    let window: Window = Window::empty();
    window.install(1, Block::following(i64::MAX - 2, 1000).unwrap());
    assert_eq!(
        std::iter::from_fn(|| window.take(1, Pick::Next)).map(|taken| taken.value).collect::<Vec<_>>(),
        [i64::MAX - 1, i64::MAX]
    );
    assert_eq!(Block::following(i64::MAX, 1), None);
    let record = Record { skips: Skips { lost: 128_000, ..Skips::default() }, ..Record::default() };
    assert_eq!(
        CounterRow { value: i64::MAX - 5, ..CounterRow::default() }.settled(Steps::default(), &record).value,
        i64::MAX
    );
}

#[test]
fn eviction_spares_a_busy_tag_and_one_that_is_awaited() {
    with_table(3, |table, windows| {
        let [busy, awaited, _] = [0, 1, 2].map(|tag| table.bind(&key(tag), NOW).unwrap());
        let mut buffer = table.get(busy).unwrap();
        buffer.offer(Block { after: 0, last: 100 }, DURABLE, NOW);
        buffer.draw(Pick::Next, DURABLE, NOW);
        table.get(awaited).unwrap().draw(Pick::Next, DURABLE, NOW);
        for tag in 3..20 {
            assert!(windows[busy.index].take(busy.ticket, Pick::Next).is_some());
            let newcomer = table.bind(&key(tag), NOW).unwrap();
            table.get(newcomer).unwrap().offer(Block { after: 0, last: 100 }, DURABLE, NOW);
        }
        assert!(table.get(awaited).is_some());
    });
}

#[test]
fn every_slot_is_found_through_any_number_of_evictions() {
    with_table(50, |table, _| {
        for tag in 0..5000 {
            let handle = table.bind(&key(tag * 7 % 300), NOW).unwrap();
            assert_eq!(table.find(&key(tag * 7 % 300)), Some(handle));
        }
        let cached: Vec<_> = table.iter().map(|(handle, buffer)| (handle, *buffer.key())).collect();
        assert!(cached.len() == 50 && cached.iter().all(|(handle, key)| table.find(key) == Some(*handle)));
        assert_eq!((0..300).filter(|&tag| table.find(&key(tag)).is_some()).count(), 50);
    });
}

#[test]
fn a_prefetch_that_keeps_failing_is_given_up() {
    with_table(1, |table, _| {
        let handle = table.bind(&key(0), NOW).unwrap();
        let (mut buffer, mut sent_at) = (table.get(handle).unwrap(), Vec::new());
        buffer.ask(1, NOW);
        while let Some(due_at) = buffer.due_at().filter(|_| sent_at.len() < 10) {
            buffer.send(due_at);
            buffer.fail(due_at);
            sent_at.push(due_at - NOW);
        }
        assert_eq!(sent_at, [0, RETRY, 2 * RETRY]);
        buffer.ask(1, NOW);
        assert_eq!(buffer.due_at(), Some(NOW + 3 * RETRY), "a caller that has run dry asks again");
    });
}

#[test]
fn a_switchover_skips_all_that_a_restrained_primary_can_grant() {
    let (steps, mut at_stop) = (Steps::default(), CounterRow::default());
    at_stop.grant(8000, steps, false);
    let mut row = at_stop;
    while row.allowance(steps) > 0 {
        row.grant(row.allowance(steps).min(5000), steps, true);
    }
    let promoted = Record { skips: Skips { switchovers: 1, ..Skips::default() }, ..Record::default() };
    assert_eq!((row.value, at_stop.settled(steps, &promoted).value), (40_000, 40_000));
}

proptest! {
    #![proptest_config(seeded())]

    /// Callers keep stale handles, and blocks arrive late and out of order.
    #[test]
    fn each_tag_rises_through_its_own_grants(actions in prop::collection::vec((0..12, 0..4usize, 1..9i64), 1..600)) {
        with_table(2, |table, windows| {
            let mut counters = [0, 1, 2, 3].map(|tag| tag * 1_000_000);
            let (mut last, mut handles, mut in_flight) = (counters, [None; 4], Vec::new());
            for (now, (action, tag, size)) in (0..).step_by(300).map(Monotonic).zip(actions) {
                let handle = *handles[tag].get_or_insert_with(|| table.bind(&key(tag), now + 1000).unwrap());
                let value = match (action, table.get(handle)) {
                    (0..3, _) => windows[handle.index].take(handle.ticket, Pick::Next).map(|taken| taken.value),
                    (_, None) => handles[tag].take().and(None),
                    (3..6, Some(mut buffer)) => if let Draw::Value(taken) = buffer.draw(Pick::Next, DURABLE, now) { Some(taken.value) } else { None },
                    (6..8, _) => {
                        in_flight.push((handle, Block::following(counters[tag], size).unwrap()));
                        counters[tag] += size;
                        None
                    }
                    (8..10, _) if !in_flight.is_empty() => {
                        let (handle, block) = in_flight.remove(size as usize % in_flight.len());
                        table.get(handle).into_iter().for_each(|mut buffer| buffer.offer(block, DURABLE, now));
                        None
                    }
                    (10, Some(mut buffer)) => {
                        last[tag] += size;
                        counters[tag] = counters[tag].max(last[tag]);
                        buffer.cut(last[tag]);
                        None
                    }
                    (11, _) if size == 1 => (table.retire(|_| true), None).1,
                    _ => None,
                };
                if let Some(value) = value {
                    assert!(last[tag] < value && value <= counters[tag], "{value} after {}", last[tag]);
                    last[tag] = value;
                }
            }
        });
    }
}
