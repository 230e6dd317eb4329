//! What is stored or sent comes back as it was.

use crate::logic::draw::mark::Stamped;
use crate::logic::fleet::counter::CounterRow;
use crate::logic::fleet::lease::Lease;
use crate::logic::fleet::protocol::{self, Horizon, Letter, Predecessor, Request, Sender};
use crate::logic::fleet::record::{FleetId, Lineage, Loss, Record, Recovery, Skips, Standing, Term};
use crate::logic::fleet::reserve::{Owner, Reserve};
use crate::logic::fleet::seat::{Place, Seat};
use crate::logic::name::clip;
use crate::logic::tests::{LAYOUT, T};
use crate::logic::time::Lsn;
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use uuid::Uuid;

fn cases() -> impl Iterator<Item = SmallRng> {
    (0..200).map(SmallRng::seed_from_u64)
}

fn one_of<V: Copy, const N: usize>(chance: &mut SmallRng, values: [V; N]) -> V {
    values[chance.random_range(0..N)]
}

fn skips(chance: &mut SmallRng) -> Skips {
    Skips { lost: chance.random(), switchovers: chance.random(), recoveries: chance.random() }
}

#[test]
fn a_record_survives_its_columns() {
    for ref mut chance in cases() {
        let loss = Loss { silence: chance.random(), is_certain: chance.random(), lacks_report: chance.random() };
        let record = Record {
            lineage: Lineage {
                system: chance.random(),
                database: chance.random(),
                timeline: chance.random(),
                event: chance.random(),
                is_unconfirmed: chance.random(),
            },
            skips: skips(chance),
            layout: one_of(chance, [None, Some(LAYOUT)]),
            mark: Stamped(chance.random()),
            is_copy: chance.random(),
            fleet: FleetId(chance.random()),
            former_fleet: one_of(chance, [None, Some(FleetId(-7))]),
            standing: one_of(chance, [Standing::Alone, Standing::Allocator, Standing::Joined]),
            tenure: chance.random(),
            unshared: chance.random(),
            is_foreign: chance.random(),
            term: Term(chance.random()),
            era: Term(chance.random()),
            recovered: Term(chance.random()),
            recovery: one_of(chance, [Recovery::None, Recovery::Collecting(loss), Recovery::Announcing]),
            own_node: one_of(chance, [None, Some(0), Some(1023)]),
            own_ceiling: one_of(chance, [None, Some(Lease::NONE), Some(Lease { node: 3, from: T, until: T + 9 })]),
            is_gathering: chance.random(),
        };
        assert_eq!(Record::from_columns(record.to_columns()), record);
    }
}

#[test]
fn a_counter_survives_its_columns() {
    for ref mut chance in cases() {
        let row = CounterRow {
            incarnation: chance.random(),
            tenure: chance.random(),
            paid: skips(chance),
            value: chance.random(),
            cut: chance.random(),
            floor: chance.random(),
            size: chance.random(),
            spent: chance.random(),
            moved: Lsn(chance.random()),
            is_for_sequence: chance.random(),
            ceiling: chance.random(),
            offered: chance.random(),
            promised: chance.random(),
            buried: chance.random(),
            max_step: chance.random(),
        };
        assert_eq!(CounterRow::from_columns(row.to_columns()), row);
    }
}

#[test]
fn a_seat_survives_its_columns() {
    for ref mut chance in cases() {
        let id = Uuid::from_u128(chance.random());
        let predecessor = Predecessor { id, has_stopped: chance.random(), is_replaced: chance.random() };
        let saved = Horizon {
            era: Term(chance.random()),
            position: Lsn(chance.random()),
            transaction: chance.random(),
            revision: chance.random(),
            start: chance.random(),
            news: chance.random(),
            activity: chance.random(),
        };
        let seat = Seat {
            member: Uuid::from_u128(chance.random()),
            place: Place {
                system: chance.random(),
                database: chance.random(),
                event: chance.random(),
                address: chance.random(),
            },
            predecessor: one_of(chance, [None, Some(predecessor)]),
            term: Term(chance.random()),
            era: Term(chance.random()),
            receipt: chance.random(),
            saved: one_of(chance, [None, Some(saved)]),
            owner: Owner { of_use: chance.random(), of_values: chance.random() },
            lease: one_of(chance, [None, Some((Lease { node: 3, from: T, until: T + 9 }, LAYOUT))]),
        };
        assert_eq!(Seat::from_columns(seat.to_columns()), seat);
    }
}

#[test]
fn every_column_of_a_reserve_is_kept() {
    for mut chance in cases() {
        let columns = std::array::from_fn(|_| chance.random());
        assert_eq!(Reserve::from_columns(columns).to_columns(), columns);
    }
}

#[test]
fn a_letter_survives_its_json() {
    let from = Sender { member: Uuid::from_u128(5), term: Term(i64::MAX), receipt: 3 };
    let letter = Letter { from, request: Request::Drop { tag: clip("\"é\x1f") } };
    assert_eq!(serde_json::from_str::<Letter>(&protocol::to_json(&letter)).unwrap(), letter);
}
