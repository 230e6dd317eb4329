use super::{LAYOUT, T};
use crate::logic::codes::layout::Layout;
use crate::logic::error::Error;
use crate::logic::fleet::lease::{self, Claim, Entry, Holder, Lease, PIN_SILENCE, Registrar};
use crate::logic::time::UnixTime;
use uuid::Uuid;

pub const MINUTE: i64 = 60_000;
pub const ALLOCATOR: Registrar = Registrar {
    now: T,
    layout: LAYOUT,
    lease_time: MINUTE,
    reserve: 0,
    own: Some(1),
    mark: UnixTime(0),
    lost_until: UnixTime(0),
};

pub fn claim(holder: u128, pin: Option<u32>) -> Claim {
    Claim {
        member: Uuid::from_u128(holder),
        reserve: 0,
        holder: Uuid::from_u128(holder),
        name: format!("m{holder}"),
        pin,
        layout: LAYOUT,
        lease_time: MINUTE,
        clock: T,
        reached: UnixTime(0),
        held: None,
    }
}

pub fn later(by: i64) -> Registrar {
    Registrar { now: T + by, ..ALLOCATOR }
}

#[test]
fn a_number_is_recycled_only_after_its_lease() {
    let first = [ALLOCATOR.assign(&[], &claim(1, None)).unwrap()];
    assert_eq!(first[0].lease.node, 2, "0 and the allocator's own number are never leased");
    assert_eq!(later(MINUTE - 1).assign(&first, &claim(2, None)).unwrap().lease.node, 3);
    assert_eq!(later(MINUTE).assign(&first, &claim(2, None)).unwrap().lease.node, 2);
    let released = [lease::release(first[0].clone(), T + 5)];
    assert_eq!(later(6).assign(&released, &claim(2, None)).unwrap().lease.node, 2);
    assert_eq!(ALLOCATOR.renew(&released[0], &claim(1, None)), None);
}

#[test]
fn a_pin_passes_only_when_its_holder_is_silent_and_then_starts_after_it() {
    let held = [ALLOCATOR.assign(&[], &claim(1, Some(2))).unwrap()];
    assert_eq!(later(1).assign(&held, &claim(2, Some(2))), Err(Error::NodeHeld { node: 2, holder: "m1".into() }));
    assert_eq!(later(PIN_SILENCE).assign(&held, &claim(2, Some(2))).unwrap().lease.from, T + MINUTE);
    assert_eq!(later(9 * MINUTE).assign(&held, &claim(2, None)).unwrap().lease.node, 3);
    assert!(matches!(ALLOCATOR.assign(&[], &claim(2, Some(1))), Err(Error::NodeHeld { .. })));
}

#[test]
fn a_crash_loop_does_not_push_a_pin_ever_further_ahead() {
    let mut entry = ALLOCATOR.assign(&[], &claim(0, Some(2))).unwrap();
    for crash in 1..100 {
        let allocator = later(crash * PIN_SILENCE);
        entry = allocator.assign(&[entry], &claim(crash as u128, Some(2))).unwrap();
        assert!(entry.lease.until <= allocator.now + MINUTE + PIN_SILENCE);
    }
}

#[test]
fn a_wild_member_cannot_stretch_its_lease() {
    let wild = Claim { lease_time: i64::MAX, reached: UnixTime::NEVER, ..claim(1, None) };
    assert!(ALLOCATOR.assign(&[], &wild).unwrap().lease.until < T + 2 * MINUTE);
    assert!(matches!(ALLOCATOR.admit(&Claim { clock: T + MINUTE, ..claim(1, None) }), Err(Error::ClockSkew { .. })));
    let other = Claim { layout: Layout { node_bits: 9, ..LAYOUT }, ..claim(1, None) };
    assert!(matches!(ALLOCATOR.admit(&other), Err(Error::LayoutMismatch { .. })));
}

#[test]
fn a_failover_extends_leases_and_holds_back_numbers() {
    let known = [ALLOCATOR.assign(&[], &claim(1, None)).unwrap()];
    let mut promoted = later(10);
    let registry = promoted.cover_lost_history(&known, 3);
    assert!(registry[0].lease.until >= T + 2 * MINUTE && registry[0].holder == known[0].holder);
    assert_eq!(promoted.assign(&registry, &claim(2, None)).unwrap().lease.node, 6);
    assert!(promoted.assign(&registry, &claim(2, Some(900))).unwrap().lease.from > T + MINUTE);
    assert_eq!(later(10).cover_lost_history(&known, 0), []);
}

#[test]
fn a_forgotten_lease_is_resumed_only_while_nobody_else_can_have_it() {
    let held = ALLOCATOR.assign(&[], &claim(1, None)).unwrap();
    let renewal = Claim { held: Some(held.lease), ..claim(1, None) };
    assert_eq!(later(10).resume(None, &renewal).unwrap().lease.from, held.lease.from);
    assert_eq!(later(MINUTE / 2).resume(None, &renewal), None, "the old allocator's clock may be past its end");
    assert_eq!(later(10).resume(Some(&Entry { holder: Holder::Member(Uuid::from_u128(2)), ..held }), &renewal), None);
    assert_eq!(later(10).resume(None, &Claim { pin: Some(2), ..renewal }), None);
}

#[test]
fn a_remembered_lease_is_put_back_closed_and_a_released_one_is_not() {
    let old = ALLOCATOR.assign(&[], &claim(1, None)).unwrap();
    let new = later(2 * MINUTE).assign(std::slice::from_ref(&old), &claim(2, None)).unwrap();
    assert_eq!(ALLOCATOR.put_back(Some(&old), &new, false), Some(Entry { holder: Holder::Nobody, ..new.clone() }));
    assert_eq!(ALLOCATOR.put_back(Some(&new), &old, false), None);
    assert_eq!(ALLOCATOR.put_back(Some(&lease::release(old.clone(), T + 5)), &old, false), None);
    let endless = Entry { lease: Lease { until: UnixTime::NEVER, ..old.lease }, ..old };
    assert!(ALLOCATOR.put_back(None, &endless, false).unwrap().lease.until < T + 30 * 86_400_000);
}
