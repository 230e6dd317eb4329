//! Who a member is after its rows have been copied, and what its receipt shows.

use crate::logic::fleet::history::{Event, Kind};
use crate::logic::fleet::lease::Lease;
use crate::logic::fleet::listing::{Comparison, Contact};
use crate::logic::fleet::protocol::{Horizon, Predecessor};
use crate::logic::fleet::record::{Lineage, Term};
use crate::logic::fleet::reserve::Owner;
use crate::logic::fleet::seat::{Place, Seat};
use crate::logic::tests::{LAYOUT, T};
use uuid::Uuid;

const OLD: Uuid = Uuid::from_u128(1);
const NEW: Uuid = Uuid::from_u128(2);

fn place(database: u32, event: i64, name: &str) -> Place {
    Place::new(Lineage { system: 1, database, event, ..Lineage::default() }, name)
}

fn seat() -> Seat {
    Seat {
        member: OLD,
        place: place(5, 10, "a"),
        predecessor: None,
        term: Term(4),
        era: Term(3),
        receipt: 8,
        saved: Some(Horizon::default()),
        owner: Owner { of_use: 20, of_values: 21 },
        lease: Some((Lease { node: 3, from: T, until: T + 9 }, LAYOUT)),
    }
}

fn event(id: i64, kind: Kind) -> Option<Event> {
    Some(Event { id, kind, timeline: 1, silence: 0, skip: 0, resume_at: T })
}

#[test]
fn a_plain_start_keeps_the_seat() {
    assert_eq!(seat().at(seat().place, event(10, Kind::Failover), || NEW), seat());
}

#[test]
fn any_copy_has_a_new_id_and_no_reserve_and_only_some_are_successors() {
    let cases = [
        (place(5, 11, "b"), event(11, Kind::Switchover), (true, true)),
        (place(5, 11, "b"), event(11, Kind::LateFailover), (true, true)),
        (place(5, 11, "b"), event(11, Kind::ColdCopy), (true, false)),
        (place(5, 11, "b"), event(11, Kind::WalReset), (true, false)),
        (place(5, 10, "b"), event(10, Kind::BaseBackup), (true, false)),
        (place(5, 11, "b"), event(11, Kind::BaseBackup), (false, false)),
        (place(5, 11, "b"), event(11, Kind::PointInTime), (false, false)),
        (place(6, 11, "b"), event(11, Kind::Failover), (false, false)),
        (place(5, 11, "a"), event(11, Kind::BaseBackup), (true, true)),
    ];
    for (here, event, (has_stopped, is_replaced)) in cases {
        let copy = seat().at(here, event, || NEW);
        assert_eq!(copy.predecessor, Some(Predecessor { id: OLD, has_stopped, is_replaced }), "{event:?}");
        assert_eq!((copy.member, copy.place, copy.receipt, copy.saved, copy.lease), (NEW, here, 0, None, None));
        assert_eq!((copy.term, copy.era), (seat().term, seat().era));
        assert_ne!(copy.owner.of_values, seat().owner.of_values);
        assert_eq!(copy.owner.of_use == seat().owner.of_use, is_replaced, "the use goes with the callers");
    }
}

#[test]
fn a_copy_of_one_that_never_reported_answers_for_the_one_before_only_if_both_could() {
    for (first, second) in [(true, true), (true, false), (false, true)] {
        let copy = seat().succeed(first, first, NEW).succeed(second, second, Uuid::max());
        let both = first && second;
        assert_eq!(copy.predecessor, Some(Predecessor { id: OLD, has_stopped: both, is_replaced: both }));
    }
    let reported = Seat { receipt: 1, ..seat().succeed(true, true, NEW) };
    assert_eq!(reported.succeed(true, true, Uuid::max()).predecessor.unwrap().id, NEW);
    assert_eq!(Seat::default().succeed(true, true, NEW).predecessor, None);
}

#[test]
fn a_dump_answers_for_its_source_only_at_that_ones_address() {
    for (name, is_successor) in [("a", true), ("b", false)] {
        let predecessor = Some(Predecessor { id: OLD, has_stopped: is_successor, is_replaced: is_successor });
        let into_empty = Seat::default().merge(seat()).at(place(5, 10, name), None, || NEW);
        assert_eq!((into_empty.member, into_empty.predecessor, into_empty.lease), (NEW, predecessor, None));

        let member = Seat { member: NEW, place: place(6, 0, name), era: Term(9), ..seat() };
        assert_eq!(member.merge(seat()), Seat { predecessor, era: seat().era, saved: None, ..member });
    }
}

#[test]
fn a_receipt_shows_which_side_has_forgotten() {
    use Comparison::*;
    let contact = Contact { shown: 5, sent: 7, ..Contact::default() };
    assert_eq!([4, 5, 6, 7, 8].map(|receipt| contact.compare(receipt)), [Behind, InStep, Behind, InStep, Ahead]);
}
