//! What a database makes of events, members, fleets and dumps.

use crate::logic::draw::block::Steps;
use crate::logic::draw::mark::Stamped;
use crate::logic::fleet::counter::CounterRow;
use crate::logic::fleet::history::{Event, Kind};
use crate::logic::fleet::lease::Lease;
use crate::logic::fleet::marker;
use crate::logic::fleet::record::{FleetId, Lineage, Loss, Record, Recovery, Skips, Standing, Term};
use crate::logic::tests::{LAYOUT, T};
use crate::logic::time::Millis;

const HERE: Lineage = Lineage { system: 1, database: 5, timeline: 1, event: 0, is_unconfirmed: false };
const OURS: FleetId = FleetId(5 << 32 | 1);
const THEIRS: FleetId = FleetId(6 << 32 | 1);
const HOUR: Millis = 3_600_000;

fn alone() -> Record {
    Record::new(HERE, FleetId(5 << 32))
}

fn allocator(fleet: FleetId) -> Record {
    let mut record = alone();
    record.serve(Some(fleet), Term::default(), 7);
    record
}

fn member(fleet: FleetId) -> Record {
    let mut record = alone();
    record.join(fleet);
    record.note_handed_over(record.unshared);
    record
}

fn edited(mut record: Record, edit: impl FnOnce(&mut Record)) -> Record {
    edit(&mut record);
    record
}

fn merged(record: Record, dump: Record) -> Record {
    edited(record, |record| record.merge(&dump, 9))
}

fn event(kind: Kind, timeline: u32, silence: Millis) -> Event {
    Event { id: 40 + i64::from(timeline), kind, timeline, silence, skip: 64, resume_at: T }
}

fn after(record: Record, kind: Kind, silence: Millis) -> Record {
    let event = event(kind, record.lineage.timeline + u32::from(kind.is_promotion()), silence);
    let here = Lineage { timeline: event.timeline, event: event.id, ..HERE };
    edited(record, |record| record.settle(here, Some(event), kind.is_promotion().into(), 64, 9))
}

fn skipped_blocks(record: Record) -> i64 {
    CounterRow::default().settled(Steps { step: 1, max_step: 1 }, &Record { standing: Standing::Alone, ..record }).value
}

#[test]
fn a_term_is_overtaken_by_later_ones_and_by_siblings() {
    let first = Term::default().next(u32::MAX);
    let (second, sibling) = (first.next(0), first.next(5));
    assert!(first < second && (first.number(), second.number()) == (1, 2));
    assert!(first.is_overtaken_by(second) && second.is_overtaken_by(sibling) && sibling.is_overtaken_by(second));
    assert!(!second.is_overtaken_by(first) && !second.is_overtaken_by(second));
    assert!(Term(i64::MAX).next(0) > second, "a member's word cannot make it wrap round");
}

#[test]
fn the_time_since_the_last_commit_adds_a_block_a_second_then_a_minute_then_an_hour() {
    let added = |silence| skipped_blocks(after(alone(), Kind::Failover, silence)) - 64;
    assert_eq!([-5000, 0, 30_000, 64_000, 64_000 + HOUR].map(added), [0, 0, 30, 64, 124]);
    assert_eq!(added(24 * HOUR) - added(23 * HOUR), 60);
    assert_eq!(added(20 * 24 * HOUR) - added(24 * HOUR), 19 * 24);
}

#[test]
fn a_failover_skip_of_nought_skips_nothing_however_long_the_silence() {
    let (mut record, event) = (alone(), Event { skip: 0, ..event(Kind::Failover, 2, HOUR) });
    record.settle(Lineage { timeline: 2, event: event.id, ..HERE }, Some(event), 1, 0, 9);
    assert_eq!(record.skips, Skips::default());
}

#[test]
fn an_event_is_paid_for_only_by_a_database_that_has_been_through_it() {
    let paid = |record: Record, event: Event, timeline, promotions| {
        let here = Lineage { timeline, event: event.id, ..HERE };
        skipped_blocks(edited(record, |record| record.settle(here, Some(event), promotions, 10, 9)))
    };
    let (reset, failover) = (event(Kind::WalReset, 1, 0), event(Kind::Failover, 1, 0));
    assert_eq!(paid(alone(), reset, 1, 0), 64);
    assert_eq!(paid(Record::new(Lineage { event: reset.id, ..HERE }, OURS), reset, 1, 0), 0, "it has paid");
    assert_eq!(paid(alone(), failover, 1, 0), 0, "it was made on the promoted server");
    assert_eq!(paid(alone(), reset, 2, 1), 10, "the promotion is all that is known");
    assert_eq!(paid(alone(), event(Kind::WalReset, 2, 0), 2, 1), 74);
}

#[test]
fn an_allocator_skips_for_a_prompt_promotion_and_recovers_from_all_else() {
    let before = allocator(OURS);
    let switched = after(before, Kind::Switchover, 0);
    assert!(switched.term > before.term && switched.era == before.era && switched.loss().is_none());
    assert_eq!(switched.skips, Skips { switchovers: 1, ..Skips::default() });

    let failed_over = after(before, Kind::Failover, 0);
    assert!(failed_over.term > before.term && failed_over.era == failed_over.term && failed_over.loss().is_none());
    assert_eq!(skipped_blocks(failed_over), 64);

    let announcing = Record { recovery: Recovery::Announcing, ..before };
    for (before, kind) in [(before, Kind::LateFailover), (before, Kind::BaseBackup), (announcing, Kind::Failover)] {
        let record = after(before, kind, 5000);
        assert_eq!((record.loss(), skipped_blocks(record)), (Some(Loss { silence: 5000, ..Loss::CERTAIN }), 0));
    }
}

#[test]
fn only_an_allocator_with_a_fleet_has_terms() {
    let of_first_release = Record { standing: Standing::Allocator, ..alone() };
    for record in [alone(), member(OURS), of_first_release] {
        assert_eq!(after(record, Kind::Switchover, 0).term, Term::default());
    }
    let once = after(of_first_release, Kind::Failover, 0);
    let twice = after(once, Kind::Failover, 0);
    assert!(!twice.has_fleet() && of_first_release.era < once.era && once.era < twice.era);
}

#[test]
fn a_base_backup_is_a_copy_until_that_very_server_is_confirmed() {
    let unconfirmed = Lineage { is_unconfirmed: true, ..HERE };
    let settled = |record, here| edited(record, |record| record.settle(here, None, 0, 64, 9));
    let copy = settled(alone(), unconfirmed);
    assert!(copy.is_copy && Record::new(unconfirmed, OURS).is_copy && !alone().is_copy);
    assert!(!settled(copy, HERE).is_copy);
    assert!(settled(copy, Lineage { system: 2, ..HERE }).is_copy && merged(alone(), copy).is_copy);
}

#[test]
fn a_database_that_draws_on_its_allocator_is_no_copy_unless_its_server_is() {
    for is_unconfirmed in [false, true] {
        let copy = Record { is_copy: true, ..Record::new(Lineage { is_unconfirmed, ..HERE }, OURS) };
        assert_eq!(edited(copy, Record::note_drawing_on_allocator).is_copy, is_unconfirmed);
    }
}

#[test]
fn a_single_servers_counters_go_stale_on_a_subscriber_that_was_made_of_it() {
    let tenure = |record: Record, kind| {
        let here = Lineage { system: 2, ..HERE };
        edited(record, |record| record.settle(here, Some(event(kind, 1, 0)), 0, 64, 9)).tenure - record.tenure
    };
    assert_eq!(tenure(alone(), Kind::Subscriber), 1);
    assert_eq!([tenure(alone(), Kind::ColdCopy), tenure(allocator(OURS), Kind::Subscriber)], [0, 0]);
}

#[test]
fn a_second_loss_adds_to_what_is_known_of_the_first() {
    let grave = Loss { silence: 5000, is_certain: true, lacks_report: true };
    for [first, second] in [[grave, Loss::default()], [Loss::default(), grave]] {
        let once = edited(allocator(OURS), |record| record.begin_recovery(first, 1));
        let twice = edited(once, |record| record.begin_recovery(second, 2));
        assert!(twice.loss() == Some(grave) && twice.term > once.term);
    }
}

#[test]
fn a_recovery_skips_past_its_ceilings_only_if_a_report_is_lacking() {
    for (lacks_report, blocks) in [(false, 0), (true, 64 + 5)] {
        let mut record = Record { is_copy: true, ..allocator(OURS) };
        record.begin_recovery(Loss { silence: 5000, is_certain: true, lacks_report }, 1);
        record.resume_above_ceilings();
        assert_eq!((skipped_blocks(record), record.skips.recoveries, record.recovered), (blocks, 1, record.term));
        assert_eq!((record.own_node, record.own_ceiling, record.is_copy), (None, Some(Lease::NONE), false));
        assert_eq!(edited(record, Record::resume_above_ceilings), record);
    }
}

#[test]
fn a_member_with_a_later_term_has_an_allocator_recover_above_that() {
    let (before, later) = (allocator(OURS), Term(9 << 32));
    assert_eq!(edited(before, |record| record.serve(Some(OURS), before.term, 3)), before);
    for (record, term) in [(before, later), (alone(), later), (member(OURS), Term::default())] {
        let record = edited(record, |record| record.serve(Some(OURS), term, 3));
        assert!(record.loss().is_some() && record.term > term && record.has_fleet() && record.fleet == OURS);
    }
}

#[test]
fn the_first_member_decides_the_lower_half_of_a_fleets_identity() {
    for backup in [0, -1].map(|id| Record::new(HERE, FleetId(id))) {
        let [a, b] = [1, 2].map(|random| edited(backup, |record| record.serve(None, Term::default(), random)));
        assert!(a.fleet != b.fleet && backup.may_serve(a.fleet) && a.may_serve(a.fleet));
    }
}

#[test]
fn a_database_has_joined_once_it_has_handed_over_all_that_it_had() {
    let mut record = alone();
    record.join(OURS);
    let unshared = record.unshared;
    assert!(!record.has_joined(OURS) && !record.is_foreign && record.tenure > alone().tenure);
    let mut restored_meanwhile = merged(record, alone());
    restored_meanwhile.note_handed_over(unshared);
    record.note_handed_over(unshared);
    assert!(record.has_joined(OURS) && !record.has_joined(THEIRS) && !restored_meanwhile.has_joined(OURS));
    assert!(!Record { standing: Standing::Allocator, ..record }.has_joined(OURS));
}

#[test]
fn joining_again_hands_over_only_what_the_allocator_may_lack() {
    let joined = |record, fleet| edited(record, |record| record.join(fleet));
    let left = Record { former_fleet: Some(OURS), ..member(OURS) };
    assert!(!left.has_joined(OURS) && joined(left, OURS).has_joined(OURS));

    let moved = joined(left, THEIRS);
    assert!(moved.is_foreign && !moved.has_joined(THEIRS) && moved.former_fleet == Some(OURS));
    assert!(joined(moved, THEIRS).is_foreign, "a second try");
    assert!(!edited(moved, |record| record.note_handed_over(record.unshared)).is_foreign);

    let demoted = joined(Record { unshared: 0, ..allocator(OURS) }, OURS);
    assert!(!demoted.has_joined(OURS) && !demoted.is_foreign && demoted.unshared > 0);
}

#[test]
fn of_a_database_and_its_dump_the_more_cautious_stands() {
    let (skips, mark) = (Skips { lost: 1, switchovers: 2, recoveries: 3 }, Stamped::new(T, 1));
    let wary = Record { skips, mark, layout: Some(LAYOUT), tenure: 4, is_copy: true, is_foreign: true, ..alone() };
    for record in [merged(wary, alone()), merged(alone(), wary), merged(wary, wary)] {
        assert_eq!(Record { unshared: wary.unshared, ..record }, wary);
    }
    assert!(merged(member(OURS), member(OURS)).unshared > 0);
}

#[test]
fn a_dump_brings_its_fleet_unless_the_database_knows_better() {
    use Standing::*;
    let of_first_release = Record { standing: Allocator, ..alone() };
    let detached = Record { fleet: THEIRS, term: Term(1), ..alone() };
    let cases = [
        (alone(), member(THEIRS), (Joined, THEIRS, None, false)),
        (alone(), allocator(THEIRS), (Allocator, THEIRS, None, true)),
        (of_first_release, alone(), (Allocator, alone().fleet, None, true)),
        (of_first_release, allocator(THEIRS), (Allocator, THEIRS, None, true)),
        (member(OURS), alone(), (Joined, OURS, None, false)),
        (member(OURS), member(THEIRS), (Joined, THEIRS, None, false)),
        (member(OURS), allocator(THEIRS), (Allocator, THEIRS, None, true)),
        (allocator(OURS), member(THEIRS), (Allocator, OURS, None, false)),
        (allocator(OURS), of_first_release, (Allocator, OURS, None, false)),
        (allocator(OURS), allocator(OURS), (Allocator, OURS, None, true)),
        (allocator(OURS), allocator(THEIRS), (Allocator, THEIRS, Some(OURS), true)),
        (detached, allocator(OURS), (Allocator, OURS, None, true)),
    ];
    for (case, (record, dump, expected)) in cases.into_iter().enumerate() {
        let record = merged(record, dump);
        let is_certain = record.loss().is_some_and(|loss| loss.is_certain);
        assert_eq!((record.standing, record.fleet, record.former_fleet, is_certain), expected, "case {case}");
    }
}

#[test]
fn a_marker_makes_only_a_database_with_no_fleet_one_that_has_left_it() {
    let heeded = edited(Record { unshared: 0, ..alone() }, |record| marker::heed(record, THEIRS));
    assert!(heeded.standing == Standing::Joined && heeded.fleet == THEIRS && heeded.unshared > 0);
    for record in [member(OURS), allocator(OURS), Record { standing: Standing::Allocator, ..alone() }] {
        assert_eq!(edited(record, |record| marker::heed(record, THEIRS)), record);
    }
}
