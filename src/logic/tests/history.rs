use super::T;
use crate::logic::draw::block::Steps;
use crate::logic::draw::mark::Stamped;
use crate::logic::fleet::counter::CounterRow;
use crate::logic::fleet::history::{Event, Evidence, History, Kind, RESTRAINT, RIPE, Startup, restrained_limit};
use crate::logic::fleet::record::{FleetId, Lineage, Record, Standing, Term};
use crate::logic::time::Lsn;

const PLAIN: Evidence = Evidence {
    system: 1,
    timeline: 1,
    startup: Startup::Plain,
    label: None,
    folder: 7,
    now: T,
    last_commit: T,
    quiet: None,
    replayed: 1,
    reset: None,
    mark: None,
    failover_skip: 64,
    random: 1,
};
const PROMOTED: Evidence = Evidence { timeline: 2, startup: Startup::Standby, ..PLAIN };
const HERE: Lineage = Lineage { system: 1, database: 5, timeline: 1, event: 0, is_unconfirmed: false };

fn primary() -> History {
    History::begin(None, &PLAIN)
}

fn event(seen: Evidence) -> Event {
    History::begin(Some(primary()), &seen).event.unwrap()
}

fn settled(mut record: Record, event: Event) -> Record {
    let promotions = event.timeline - record.lineage.timeline;
    record.settle(Lineage { timeline: event.timeline, event: event.id, ..HERE }, Some(event), promotions, 64, 9);
    record
}

fn skip(record: &Record) -> i64 {
    CounterRow::default().settled(Steps::default(), record).value
}

#[test]
fn each_kind_of_start_is_told_from_the_others() {
    let stop = Some(Stamped::new(T, 1).next(1, true));
    let stopped = Evidence { mark: stop, quiet: Some(2000), ..PROMOTED };
    let cases = [
        (PLAIN, None),
        (Evidence { folder: 8, ..PLAIN }, Some(Kind::ColdCopy)),
        (Evidence { startup: Startup::Backup, label: Some(3), folder: 8, ..PLAIN }, Some(Kind::BaseBackup)),
        // The first start of the backup was without idgen.
        (Evidence { label: Some(3), ..PLAIN }, Some(Kind::BaseBackup)),
        (PROMOTED, Some(Kind::Failover)),
        (Evidence { system: 2, timeline: 2, ..PLAIN }, Some(Kind::Subscriber)),
        (Evidence { now: T + 600_000, ..PROMOTED }, Some(Kind::LateFailover)),
        (Evidence { startup: Startup::Archive, ..PROMOTED }, Some(Kind::PointInTime)),
        (Evidence { reset: Some(Lsn(5)), ..PLAIN }, Some(Kind::WalReset)),
        (stopped, Some(Kind::Switchover)),
        (Evidence { last_commit: T - 40_000, ..stopped }, Some(Kind::Failover)),
        (Evidence { quiet: Some(40_000), ..stopped }, Some(Kind::Failover)),
        (Evidence { quiet: None, ..stopped }, Some(Kind::Failover)),
        // The primary came back, or the stop is an earlier primary's.
        (Evidence { mark: stop.map(|mark| mark.next(1, false)), ..stopped }, Some(Kind::Failover)),
        (Evidence { replayed: 2, timeline: 3, ..stopped }, Some(Kind::Failover)),
    ];
    for (seen, kind) in cases {
        let history = History::begin(Some(primary()), &seen);
        assert_eq!(
            (history.event.map(|event| event.kind), history.is_unconfirmed),
            (kind, matches!(kind, Some(Kind::BaseBackup | Kind::Subscriber))),
            "{seen:?}"
        );
        assert_eq!(
            History::begin(Some(history), &Evidence { random: 2, ..seen }),
            history,
            "a restart is no new event"
        );
    }
    let unpromoted = History::begin(Some(primary().follow(1, 1)), &PLAIN);
    assert!(unpromoted.is_unconfirmed, "a standby whose signal file was removed");
}

#[test]
fn only_a_new_timeline_skips() {
    let mark = Some(Stamped::new(T, 1));
    assert_eq!(History::begin(None, &Evidence { mark, ..PLAIN }).event, None);
    assert_eq!(event(Evidence { mark, last_commit: T + 500, ..PROMOTED }).resume_at, T + 64_500);
    assert_eq!(event(Evidence { mark, failover_skip: 0, ..PROMOTED }).resume_at, T);
    assert_eq!(event(PROMOTED).resume_at, T + 64_000);
    let from_first_release = History::begin(None, &Evidence { mark, timeline: 2, ..PLAIN });
    assert_eq!(from_first_release.event.unwrap().resume_at, T + 64_000);
}

#[test]
fn leads_do_not_add_up_and_the_later_sibling_lands_above() {
    let (first, record) = (event(Evidence { now: T + 30_000, ..PROMOTED }), Record::new(HERE, FleetId(1)));
    let sibling = event(Evidence { now: T + 40_000, ..PROMOTED });
    assert_eq!(sibling.resume_at - first.resume_at, 10_000);
    assert_eq!([first, sibling].map(|event| skip(&settled(record, event))), [94_000_000, 104_000_000]);

    let mark = Some(Stamped::new(first.resume_at, 2));
    assert_eq!(event(Evidence { timeline: 3, now: T + 35_000, mark, ..PROMOTED }).resume_at, T + 99_000);
}

#[test]
fn the_later_sibling_lands_above_under_any_lead_and_with_a_slow_clock() {
    for (lead, skew) in [(0, -3_600_000), (100_000, 0), (1_000_000, 0), (100_000, -5000)] {
        let mark = Some(Stamped::new(T + lead, 1));
        let [first, later] = [30_000, 40_000]
            .map(|quiet| event(Evidence { now: T + quiet + skew, quiet: Some(quiet), mark, ..PROMOTED }));
        assert_eq!((later.resume_at - first.resume_at, later.silence - first.silence), (10_000, 10_000));
    }
}

#[test]
fn a_switchover_resumes_above_a_primary_that_came_back() {
    let mark = Some(Stamped::new(T + 3000, 1).next(1, true));
    for skew in [0, -10_000] {
        let switched = event(Evidence { now: T + 7000 + skew, quiet: Some(7000), mark, ..PROMOTED });
        assert!((restrained_limit(T + 3000, T + 7000)..T + 15_000).contains(&switched.resume_at));
    }
    let restarted = History::begin(Some(primary()), &Evidence { mark, ..PLAIN });
    assert!(restarted.is_restrained && History::begin(Some(restarted), &PLAIN).is_restrained);
    assert!(!History::begin(Some(primary()), &PLAIN).is_restrained);
}

#[test]
fn a_record_pays_once_for_each_promotion_that_it_slept_through() {
    let third = event(Evidence { timeline: 4, ..PROMOTED });
    let record = settled(Record::new(HERE, FleetId(1)), third);
    assert_eq!((skip(&record), settled(record, third)), (3 * 64_000_000, record));
    assert_eq!(Record::from_columns(record.to_columns()), record);
}

#[test]
fn a_logical_copy_owes_no_skip_and_holds_only_as_an_allocator() {
    for (standing, term, holds) in [(Standing::Alone, Term(0), false), (Standing::Allocator, Term(1 << 32), true)] {
        let source = Record { standing, term, ..Record::new(HERE, FleetId(1)) };
        let (mut upgraded, mut restored) = (source, Record::new(HERE, FleetId(2)));
        upgraded.settle(Lineage { system: 2, ..HERE }, None, 0, 64, 9);
        restored.merge(&source, 9);
        for copy in [upgraded, restored] {
            assert_eq!(
                (skip(&copy), copy.fleet, copy.loss().is_some(), copy.term > term),
                (0, source.fleet, holds, holds)
            );
            assert_eq!(Record::from_columns(copy.to_columns()), copy);
        }
    }
}

#[test]
fn two_copies_that_each_gain_members_are_two_fleets() {
    let backup = Record::new(HERE, FleetId(5 << 32));
    let [a, b] = [1, 2].map(|random| {
        let mut copy = backup;
        copy.serve(None, Term::default(), random);
        copy
    });
    assert!(!a.may_serve(b.fleet) && backup.may_serve(b.fleet) && !backup.may_serve(FleetId(6 << 32)));
}

#[test]
fn a_day_without_a_commit_leaves_room_in_an_integer() {
    let late = event(Evidence { now: T + 86_400_000, ..PROMOTED });
    assert!(skip(&settled(Record::new(HERE, FleetId(1)), late)) < i32::MAX.into());
}

#[test]
fn a_folder_with_no_history_is_judged_by_how_it_starts() {
    let kind = |seen| History::begin(None, &seen).event.map(|event| event.kind);
    assert_eq!(kind(Evidence { startup: Startup::Backup, ..PLAIN }), Some(Kind::BaseBackup));
    assert_eq!([kind(PLAIN), kind(PROMOTED)], [None, Some(Kind::Failover)]);
}

#[test]
fn a_standby_has_only_its_promotion_to_answer_for() {
    let backup = History { is_unconfirmed: true, is_restrained: true, ..History::default() };
    let standby = History { stalled: Some((Lsn(5), T)), ..backup.follow(1, 3) };
    assert_eq!((standby.system, standby.is_unconfirmed, standby.is_restrained), (Some(1), false, false));
    assert!(History::begin(Some(standby), &Evidence { timeline: 3, ..PLAIN }).is_unconfirmed);

    let promoted = History::begin(Some(standby), &Evidence { timeline: 4, ..PROMOTED });
    assert!(!promoted.is_unconfirmed && promoted.stalled.is_none() && promoted.is_followed && !primary().is_followed);
    assert_eq!(History::begin(Some(promoted), &Evidence { timeline: 4, ..PLAIN }), promoted);
}

#[test]
fn a_base_backup_skips_from_when_it_is_confirmed_unless_it_is_a_member() {
    let seen = Evidence { startup: Startup::Backup, label: Some(3), now: T + 5000, ..PLAIN };
    let backup = History::begin(Some(primary()), &seen);
    for (is_member, resume_at) in [(false, T + 9000 + 64_000), (true, T)] {
        let confirmed = backup.confirm(T + 9000, is_member);
        assert_eq!((confirmed.is_unconfirmed, confirmed.event.unwrap().resume_at), (false, resume_at));
        assert_eq!(confirmed.confirm(T + 99_000, false), confirmed);
    }
}

#[test]
fn ids_resume_above_a_mark_that_is_ahead_and_skip_again_if_no_promotion_explains_that() {
    let skipped = |lead| event(Evidence { mark: Some(Stamped::new(T + lead, 1)), ..PROMOTED }).resume_at - (T + lead);
    for lead in [64_000, 100_000, 128_000] {
        assert!((1..1000).contains(&skipped(lead)), "{lead}");
    }
    assert_eq!([200_000, 3_600_000].map(skipped), [64_000; 2]);
}

#[test]
fn a_restrained_primary_issues_a_little_past_its_mark_and_keeps_up_with_the_clock() {
    assert!((T + 3001..T + 4000).contains(&restrained_limit(T + 3000, T)));
    assert!(restrained_limit(T, T + 5000) > T + 5000);
}

#[test]
fn restraint_outlasts_any_switchover_and_ripening_any_prompt_failover() {
    let mark = Some(Stamped::new(T, 1).next(1, true));
    let kind = |wait| event(Evidence { now: T + wait, quiet: Some(wait), mark, ..PROMOTED }).kind;
    assert_eq!([8000, RESTRAINT].map(kind), [Kind::Switchover, Kind::Failover]);
    assert_eq!([180_000, RIPE].map(kind), [Kind::Failover, Kind::LateFailover]);
    assert_eq!(RESTRAINT, 9000, "as the manual says");
}
