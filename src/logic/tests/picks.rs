//! Routed IDs, runs and scopes.

use super::segments::{key, with_table};
use super::{LAYOUT, T, seeded};
use crate::logic::codes::layout::Layout;
use crate::logic::draw::block::Block;
use crate::logic::draw::mark::LastUse;
use crate::logic::draw::pick::{Pick, Residue};
use crate::logic::draw::slot::{Draw, SlotKey};
use crate::logic::draw::snowflake::{Generator, Moment, Policy};
use crate::logic::name::clip;
use crate::logic::time::{Lsn, Monotonic, UnixTime};
use proptest::prelude::*;

fn scope(name: usize) -> SlotKey {
    SlotKey::at_allocator(clip(&format!("t\x1f{name}")))
}

#[test]
fn a_scopes_blocks_grow_only_under_steady_use() {
    for (pause, largest) in [(600, 1), (5, 1 << 13)] {
        with_table(1, |table, _| {
            let handle = table.bind(&scope(0), Monotonic(0)).unwrap();
            let (mut buffer, mut block) = (table.get(handle).unwrap(), Block::default());
            for now in (1..=30).map(|turn| Monotonic(1000 + turn * pause)) {
                block = Block::following(block.last, buffer.wanted_step(now).max(1)).unwrap();
                buffer.offer(block, Lsn(0), now);
                buffer.discard();
            }
            assert_eq!((block.size(), buffer.wants_spare()), (largest, largest > 1));
        });
    }
}

#[test]
fn quiet_scopes_evict_each_other_and_no_tag() {
    with_table(8, |table, _| {
        let tag = table.bind(&key(0), Monotonic(0)).unwrap();
        table.get(tag).unwrap().offer(Block { after: 0, last: 100 }, Lsn(0), Monotonic(0));
        (0..100).for_each(|name| _ = table.bind(&scope(name), Monotonic(0)).unwrap());
        assert!(table.get(tag).is_some());
    });
}

#[test]
fn the_mark_is_kept_ahead_for_five_minutes_and_does_not_follow_a_leap() {
    let last = LastUse { clock: T, noticed_at: Monotonic(0) };
    let cases = [(60_000, 60_000), (301_000, 301_000), (3_600_000, 1000)];
    assert_eq!(cases.map(|(wall, elapsed)| last.is_warm(T + wall, Monotonic(elapsed))), [true, false, false]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn mixed_picks_rise_and_get_the_first_values_that_suit(calls in prop::collection::vec((0..3, any::<i64>(), 1..40i64, 0..3i64), 1..200)) {
        with_table(1, |table, _| {
            let (now, mut granted, mut last) = (Monotonic(0), 0, 0);
            let handle = table.bind(&key(0), now).unwrap();
            let mut buffer = table.get(handle).unwrap();
            for (kind, key, size, gap) in calls {
                let pick = [Pick::Next, Pick::Congruent(Residue::new(key, size).unwrap()), Pick::Run(size as u64)][kind as usize];
                let mut has_gap = false;
                let value = loop {
                    if let Draw::Value(taken) = buffer.draw(pick, Lsn(0), now) {
                        break taken.value;
                    }
                    // Another server may have been granted what lies between.
                    let block = Block::following(granted + gap / 2, pick.least().max(10)).unwrap();
                    buffer.offer(block, Lsn(0), now);
                    (granted, has_gap) = (block.last, gap == 2);
                };
                assert!(value > last && (kind != 1 || value % size == key.rem_euclid(size)));
                assert!(has_gap || value - last <= if kind == 1 { size } else { 1 });
                last = if kind == 2 { value + size - 1 } else { value };
                assert!(last <= granted);
            }
        });
    }

    #[test]
    fn mixed_snowflakes_rise_and_keep_their_residues(
        bits in 1..=12u32, waits: bool, calls in prop::collection::vec((-2..3i64, any::<i64>(), any::<u32>(), any::<u32>()), 1..300),
    ) {
        let (layout, generator): (_, Generator) = (Layout { sequence_bits: bits, ..LAYOUT }, Generator::closed());
        generator.open(layout, 5, T);
        generator.extend(layout, UnixTime::NEVER);
        let (policy, mut now, mut last) = (if waits { Policy::Wait } else { Policy::Logical }, T, 0);
        for (step, key, shards, random) in calls {
            now = now + step;
            let shards = i64::from(if random % 4 == 0 { 1 } else { shards % (1 << bits) + 1 });
            let residue = Residue::new(key, shards).unwrap();
            let beside = (step == 0 && last > 0).then(|| generator.next_beside(last, layout.max_sequence().into(), residue)).flatten();
            let Some(id) = beside.or_else(|| generator.next(layout, policy, residue, Moment { now, monotonic: Monotonic(0), random }).ok()) else {
                prop_assert!(waits);
                continue;
            };
            prop_assert!(id > last && layout.unpack(id).node == 5);
            prop_assert_eq!(id as i64 % shards, key.rem_euclid(shards));
            last = id;
        }
    }
}
