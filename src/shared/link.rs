//! What callers and monitoring may know of the allocator that this server draws on.

use super::signals::Signals;
use crate::logic::error::Failure;
use crate::logic::fleet::member::Membership;
use crate::logic::name::clip;
use crate::logic::time::{Monotonic, UnixTime};
use crate::pg::clock;
use crate::pg::shmem::{Arena, Locked};
use arrayvec::ArrayString;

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
    /// Why it gives this server no lease, and since when.
    pub lease_refusal: Option<(StoredFailure, Monotonic)>,
}

pub struct Link {
    state: Locked<(LinkStatus, Membership)>,
    signals: &'static Signals,
}

impl Link {
    pub(super) fn new(arena: &mut Arena, signals: &'static Signals) -> Link {
        Link { state: arena.locked(Default::default()), signals }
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

    /// Says whether the connection is new.
    pub fn note_welcome(&self, waiting: Option<&Failure>) -> bool {
        let (now, waiting) = (clock::wall(), waiting.map(StoredFailure::new));
        self.state.with(|(status, _)| {
            (status.last_reply_at, status.waiting) = (Some(now), waiting);
            !std::mem::replace(&mut status.is_connected, true)
        })
    }

    /// Says whether it is news, so that an outage need not flood the log.
    pub fn note_error(&self, cause: &str, is_connected: bool) -> bool {
        let (now, error) = (clock::wall(), clip(cause));
        let (before, was_connected) = self.change(|status| {
            status.waiting = status.waiting.filter(|_| is_connected);
            (status.last_error.replace((error, now)), std::mem::replace(&mut status.is_connected, is_connected))
        });
        let letters = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
        was_connected != is_connected || before.is_none_or(|(before, _)| letters(&before) != letters(&error))
    }

    pub fn note_lease_refusal(&self, refusal: Option<&Failure>) {
        let (now, refusal) = (clock::monotonic(), refusal.map(StoredFailure::new));
        self.change(|status| {
            let since = status.lease_refusal.map_or(now, |(_, since)| since);
            status.lease_refusal = refusal.map(|refusal| (refusal, since));
        });
    }

    fn change<R>(&self, change: impl FnOnce(&mut LinkStatus) -> R) -> R {
        let result = self.state.with(|(status, _)| change(status));
        self.signals.wake_callers();
        result
    }
}
