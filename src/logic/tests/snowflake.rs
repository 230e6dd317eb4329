use super::{LAYOUT, T, seeded};
use crate::logic::codes::layout::{Layout, Parts};
use crate::logic::draw::mark::Stamped;
use crate::logic::draw::pick::Residue;
use crate::logic::draw::snowflake::{BURST, Generator, Moment, Policy, Stall};
use crate::logic::error::Error;
use crate::logic::time::{Monotonic, UnixTime};
use proptest::prelude::*;
use rand::{RngExt, SeedableRng, rngs::StdRng};

fn open(layout: Layout, until: UnixTime) -> Generator {
    let generator = Generator::closed();
    generator.open(layout, 5, UnixTime(0));
    generator.extend(layout, until);
    generator
}

fn at(now: UnixTime, random: u32) -> Moment {
    Moment { now, monotonic: Monotonic(1), random }
}

#[test]
fn a_refused_call_resets_nothing() {
    for policy in [Policy::Logical, Policy::Wait] {
        let generator = open(LAYOUT, UnixTime::NEVER);
        let results = [T, T - 5, T].map(|now| generator.next(LAYOUT, policy, Residue::ANY, at(now, 0)));
        assert_eq!(results[1].is_err(), policy == Policy::Wait);
        assert!(results.iter().flatten().is_sorted_by(|a, b| a < b), "{results:?}");
    }
}

#[test]
fn a_burst_borrows_one_second_and_is_then_paced() {
    let layout = Layout { sequence_bits: 2, ..LAYOUT };
    let generator = open(layout, UnixTime::NEVER);
    let burst = |monotonic| {
        std::iter::from_fn(|| {
            generator
                .next(
                    layout,
                    Policy::Logical,
                    Residue::ANY,
                    Moment { now: T, monotonic: Monotonic(monotonic), random: 0 },
                )
                .ok()
        })
        .count()
    };
    burst(1);
    assert_eq!(generator.reached(layout), T + BURST);
    assert_eq!(generator.next(layout, Policy::Logical, Residue::ANY, at(T, 0)), Err(Stall::Paced));
    assert_eq!(burst(11), 10 * 4);
}

#[test]
fn two_tables_written_in_turn_are_each_balanced() {
    // With a sound clock, and with one that is an hour behind.
    for lag in [0, 3_600_000] {
        let (generator, mut rng) = (open(LAYOUT, UnixTime::NEVER), StdRng::seed_from_u64(1));
        generator.skip_to(LAYOUT, T + lag);
        let ids: Vec<_> = (0..400_000)
            .map(|i| {
                generator
                    .next(
                        LAYOUT,
                        Policy::Logical,
                        Residue::ANY,
                        Moment { now: T + i * 3, monotonic: Monotonic(i), random: rng.random() },
                    )
                    .unwrap()
            })
            .collect();
        for (table, shards) in [(0, 2), (1, 2), (0, 16), (1, 16), (0, 1024), (1, 1024)] {
            let mut counts = vec![0.0; shards];
            ids.iter().skip(table).step_by(2).for_each(|id| counts[*id as usize % shards] += 1.0);
            let mean = 200_000.0 / shards as f64;
            assert!(
                counts.iter().all(|count: &f64| (count - mean).abs() < 5.0 * mean.sqrt()),
                "lag {lag}, {shards} shards"
            );
        }
    }
}

#[test]
fn the_last_millisecond_ends_in_a_stall_and_not_a_negative_id() {
    for layout in [LAYOUT, Layout { node_bits: 5, sequence_bits: 7, ..LAYOUT }] {
        let generator = open(layout, UnixTime::NEVER);
        let last =
            std::iter::from_fn(|| generator.next(layout, Policy::Logical, Residue::ANY, at(layout.end() - 1, 0)).ok())
                .last()
                .unwrap();
        assert!(last < 1 << (41 + layout.node_bits + layout.sequence_bits));
        generator.close(layout);
        generator.open(layout, 1, UnixTime(0));
        generator.extend(layout, UnixTime::NEVER);
        assert_eq!(generator.next(layout, Policy::Logical, Residue::ANY, at(T, 0)), Err(Stall::Ungranted));
        assert!(matches!(layout.check_time(layout.end()), Err(Error::TimeRanOut { .. })));
    }
}

#[derive(Clone, Debug)]
enum Action {
    Call { step: i64, random: u32 },
    Reopen { node: u32, from: i64, span: i64 },
    Raise(i64),
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    let call = (-2i64..4, any::<u32>()).prop_map(|(step, random)| Action::Call { step, random });
    let reopen = (0u32..8, -9i64..9, 0i64..60).prop_map(|(node, from, span)| Action::Reopen { node, from, span });
    prop::collection::vec(prop_oneof![20 => call, 1 => reopen, 1 => (-9i64..9).prop_map(Action::Raise)], 1..400)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn ids_rise_and_stay_inside_their_grant(actions in actions(), waits: bool, sequence_bits in 1u32..4) {
        let layout = Layout { sequence_bits, ..LAYOUT };
        let policy = if waits { Policy::Wait } else { Policy::Logical };
        let (generator, mut grant) = (open(layout, T + 50), (5, UnixTime(0)..T + 50));
        let (mut now, mut last) = (T, 0);
        for action in actions {
            match action {
                Action::Call { step, random } => {
                    now = now + step;
                    let Ok(id) = generator.next(layout, policy, Residue::ANY, at(now, random)) else { continue };
                    for id in [Some(id), generator.next_beside(id, layout.max_sequence().into(), Residue::ANY)].into_iter().flatten() {
                        let parts = layout.unpack(id);
                        prop_assert!(id > last && parts.node == grant.0 && grant.1.contains(&parts.time));
                        prop_assert!(parts.time >= now && (!waits || parts.time == now));
                        last = id;
                    }
                }
                Action::Reopen { node, from, span } => {
                    prop_assert!(generator.close(layout) >= layout.unpack(last).time);
                    prop_assert_eq!(generator.next_beside(last, layout.max_sequence().into(), Residue::ANY), None);
                    grant = (node, now + from..now + from + span);
                    generator.open(layout, node, grant.1.start);
                    generator.extend(layout, grant.1.end);
                }
                Action::Raise(by) => {
                    generator.skip_to(layout, now + by);
                    last = last.max(layout.floor(now + by) as u64);
                }
            }
        }
    }

    #[test]
    fn layouts_round_trip(epoch in 0..7_258_118_400_000i64, node_bits in 0u32..=10, sequence_bits in 1u32..=12, tick in 0..1i64 << 41, bits: u32) {
        let epoch = UnixTime(epoch);
        let layout = Layout::new(epoch, node_bits, sequence_bits).unwrap();
        let parts = Parts { time: epoch + tick, node: bits & layout.max_node(), sequence: bits >> 12 & layout.max_sequence() };
        let id = layout.pack(parts) as i64;
        prop_assert_eq!(layout.decode(id), Ok(parts));
        prop_assert!(layout.floor(parts.time) <= id && id <= layout.floor(parts.time + 1));
        prop_assert_eq!(Layout::from_stored(layout.to_stored()), layout);
        prop_assert_eq!(Stamped(Stamped::new(parts.time, bits.into()).0 & i64::MAX as u64).time(), parts.time);
    }
}
