//! What callers and monitoring may know of the allocator that this server draws on.

use super::signals::Signals;
use crate::logic::error::Failure;
use crate::logic::fleet::lease::Lease;
use crate::logic::fleet::member::Membership;
use crate::logic::name::clip;
use crate::logic::time::{Millis, Monotonic, UnixTime};
use crate::pg::clock;
use crate::pg::shmem::{Arena, Locked};
use arrayvec::ArrayString;
use uuid::Uuid;

/// An error that did not end the connection is shown for this long.
const ERROR_SHOWN_FOR: Millis = 5000;

/// A `Failure` in memory of a fixed size.
#[derive(Clone, Copy, PartialEq)]
pub struct StoredFailure {
    sqlstate: ArrayString<5>,
    message: ArrayString<1024>,
    hint: Option<ArrayString<512>>,
}

impl StoredFailure {
    pub fn new(failure: &Failure) -> StoredFailure {
        StoredFailure {
            sqlstate: clip(&failure.sqlstate),
            message: clip(&failure.message),
            hint: failure.hint.as_deref().map(clip),
        }
    }

    pub fn get(&self) -> Failure {
        let hint = self.hint.map(|hint| hint.to_string());
        Failure { sqlstate: self.sqlstate.to_string(), message: self.message.to_string(), hint }
    }
}

#[derive(Clone, Copy, Default)]
pub struct LinkStatus {
    pub label: ArrayString<256>,
    /// The allocator answered the last batch of requests.
    pub is_connected: bool,
    pub last_reply_at: Option<UnixTime>,
    pub last_error: Option<(ArrayString<1024>, UnixTime)>,
    /// Why the allocator grants nothing.
    pub waiting: Option<StoredFailure>,
    /// Since when it has been out of reach, or has granted nothing.
    pub away_since: Option<Monotonic>,
    /// Why it gives this server no lease, and since when.
    pub lease_refusal: Option<(StoredFailure, Monotonic)>,
}

/// What one agent leaves to the next.
#[derive(Clone, Copy)]
struct Holding {
    pin: Option<u32>,
    holder: Uuid,
    lease: Option<Lease>,
    /// What the generator was last granted, which may be the lease's reserve.
    granted: Option<Lease>,
}

/// How long this member could go on alone.
#[derive(Clone, Copy, Default)]
pub struct Reserves {
    pub tags_last: Option<Millis>,
    pub lease_until: Option<UnixTime>,
}

pub struct Link {
    holding: Locked<Option<Holding>>,
    state: Locked<(LinkStatus, Membership)>,
    reserves: Locked<Reserves>,
    signals: &'static Signals,
}

impl Link {
    pub(super) fn new(arena: &mut Arena, signals: &'static Signals) -> Link {
        Link {
            holding: arena.locked(None),
            state: arena.locked(Default::default()),
            reserves: arena.locked(Reserves::default()),
            signals,
        }
    }

    pub fn status(&self) -> LinkStatus {
        self.state.with(|(status, _)| *status)
    }

    pub fn membership(&self) -> Membership {
        self.state.with(|(_, membership)| *membership)
    }

    /// Says whether it changed.
    pub fn set_membership(&self, new: Membership) -> bool {
        self.state.with(|(_, membership)| std::mem::replace(membership, new) != new)
    }

    /// Forgets all about the last address.
    pub fn point_at(&self, label: &str) {
        self.change(|status| *status = LinkStatus { label: clip(label), ..LinkStatus::default() });
    }

    /// Returns the status before.
    pub fn note_welcome(&self, waiting: Option<&Failure>) -> LinkStatus {
        let (now, monotonic, waiting) = (clock::wall(), clock::monotonic(), waiting.map(StoredFailure::new));
        self.state.with(|(status, _)| {
            let before = *status;
            let since = status.away_since.filter(|_| status.is_connected).unwrap_or(monotonic);
            status.last_error.take_if(|&mut (_, at)| !before.is_connected || (now - at).abs() > ERROR_SHOWN_FOR);
            (status.last_reply_at, status.waiting, status.is_connected) = (Some(now), waiting, true);
            status.away_since = waiting.map(|_| since);
            before
        })
    }

    pub fn reserves(&self) -> Reserves {
        self.reserves.with(|reserves| *reserves)
    }

    pub fn note_reserves(&self, change: impl FnOnce(&mut Reserves)) {
        self.reserves.with(change);
    }

    /// Says whether it is news, so that an outage need not flood the log.
    pub fn note_error(&self, cause: &str, is_connected: bool) -> bool {
        let (now, monotonic, error) = (clock::wall(), clock::monotonic(), clip(cause));
        let (before, was_connected) = self.change(|status| {
            if !is_connected {
                (status.waiting, status.away_since) = (None, status.away_since.or(Some(monotonic)));
            }
            (status.last_error.replace((error, now)), std::mem::replace(&mut status.is_connected, is_connected))
        });
        let letters = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
        was_connected != is_connected || before.is_none_or(|(before, _)| letters(&before) != letters(&error))
    }

    /// The holder and the lease to go on with. They are `fresh` and none unless the pin is the same.
    pub fn holding(&self, pin: Option<u32>, fresh: Uuid) -> (Uuid, Option<Lease>) {
        self.holding.with(|holding| {
            holding.take_if(|holding| holding.pin != pin);
            let Holding { holder, lease, .. } =
                *holding.get_or_insert(Holding { pin, holder: fresh, lease: None, granted: None });
            (holder, lease)
        })
    }

    pub fn granted(&self) -> Option<Lease> {
        self.holding.with(|holding| holding.as_ref()?.granted)
    }

    pub fn note_lease(&self, lease: Option<Lease>) {
        self.holding
            .with(|holding| holding.iter_mut().for_each(|holding| (holding.lease, holding.granted) = (lease, lease)));
        self.change(|status| status.lease_refusal = None);
    }

    pub fn note_reserved_lease(&self, lease: Lease) {
        self.holding.with(|holding| holding.iter_mut().for_each(|holding| holding.granted = Some(lease)));
    }

    pub fn stop_holding(&self) -> Option<Lease> {
        self.holding.with(|holding| holding.take()?.granted)
    }

    pub fn note_lease_refusal(&self, refusal: &Failure) {
        let (now, refusal) = (clock::monotonic(), StoredFailure::new(refusal));
        self.change(|status| {
            status.lease_refusal = Some((refusal, status.lease_refusal.map_or(now, |(_, since)| since)))
        });
    }

    fn change<R>(&self, change: impl FnOnce(&mut LinkStatus) -> R) -> R {
        let result = self.state.with(|(status, _)| change(status));
        self.signals.wake_callers();
        result
    }
}
