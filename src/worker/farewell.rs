//! Tells the allocator at a member's last address that the member has moved. If that one is the
//! source of a copy, it then takes no new members, whose grants the copy would never hear of.

use super::connection::{AllocatorConnection, Event};
use super::folder;
use crate::logic::fleet::protocol::{Letter, Reply};
use crate::logic::time::{Millis, Monotonic};
use std::ffi::CString;

const FILE: &str = "allocator";
const PATIENCE: Millis = 30_000;

pub struct Farewell {
    last_address: Option<CString>,
    is_secret: bool,
    underway: Option<(AllocatorConnection, Letter, Monotonic)>,
}

impl Farewell {
    pub fn new() -> Farewell {
        Farewell {
            last_address: folder::read(FILE).ok().flatten().and_then(|file| CString::new(file).ok()),
            is_secret: false,
            underway: None,
        }
    }

    /// Once the allocator behind `connection` has welcomed this server.
    pub fn arrive(
        &mut self,
        connection: &AllocatorConnection,
        request: impl FnOnce() -> Option<Letter>,
        now: Monotonic,
    ) {
        if self.last_address.as_deref() == Some(connection.conninfo()) {
            return;
        }
        let before = self.last_address.replace(connection.conninfo().into());
        self.underway =
            before.zip(request()).map(|(before, request)| (AllocatorConnection::new(before), request, now + PATIENCE));
        // Backups carry the file, so a string with a password lasts only until the agent ends.
        self.is_secret = connection.has_password();
        if self.underway.is_none() {
            self.save();
        }
    }

    pub fn is_underway(&self) -> bool {
        self.underway.is_some()
    }

    /// It keeps trying while the new allocator `is_waiting`, since other members may be on the old one.
    pub fn work(&mut self, now: Monotonic, is_waiting: bool) {
        let Some((connection, request, until)) = &mut self.underway else { return };
        let is_done = match connection.poll(now) {
            Some(Event::Replies(replies)) if matches!(replies[..], [Reply::Done(_)]) => true,
            Some(Event::Replies(_)) => {
                connection.close("", now);
                false
            }
            _ => false,
        };
        if is_done || now > *until && !is_waiting {
            self.underway = None;
            self.save();
        } else if connection.is_idle() {
            connection.send(std::slice::from_ref(request), now);
        }
    }

    fn save(&self) {
        let path = folder::path(FILE);
        drop(match self.last_address.as_ref().filter(|_| !self.is_secret) {
            Some(address) => folder::replace(&path, address.to_bytes()),
            None => std::fs::remove_file(path),
        });
    }
}
