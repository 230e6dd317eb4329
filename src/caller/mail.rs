//! A backend's side of the mailbox: it never touches the network itself.

use crate::logic::draw::mailbox::{MAX_MESSAGE, Receipt};
use crate::logic::draw::slot::RETRY;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::protocol::{Reply, Request, to_json};
use crate::logic::time::Millis;
use crate::pg::local::Local;
use crate::pg::{clock, process};
use crate::shared::parts;
use crate::shared::wait::Wait;
use std::cell::Cell;

/// Keeps a reply this long past the deadline, for a caller that is slow to wake.
const GRACE: Millis = 1000;

/// This backend's latest request.
static POSTED: Local<Cell<Option<Receipt>>> = Local::new(Cell::new(None));

/// Withdraws the request, also when the statement is cancelled.
struct Posted(Receipt);

impl Posted {
    fn new(receipt: Receipt) -> Posted {
        // A session that is terminated runs no destructor.
        if POSTED.replace(Some(receipt)).is_none() {
            process::at_exit(|| drop(POSTED.get().map(Posted)));
        }
        Posted(receipt)
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        parts::if_attached(|shared| _ = shared.requests.withdraw(self.0));
    }
}

/// Has `request` put to the allocator, where it commits on its own.
pub fn send(request: &Request, wait: &Wait) -> Result<Reply> {
    loop {
        match send_once(request, wait)? {
            Reply::Failed(failure) => return Err(Error::Relayed(failure)),
            Reply::UnknownTag { tag, similar } => return Err(Error::UnknownTag { tag, similar }),
            Reply::Later(_) => {
                let again_at = clock::monotonic() + RETRY;
                while clock::monotonic() < again_at {
                    wait.for_allocator_unless_away()?;
                }
            }
            reply => return Ok(reply),
        }
    }
}

/// Splits a list into as few parts as each fit in a request.
pub fn pages<T: serde::Serialize>(items: impl Iterator<Item = T>) -> Vec<Vec<T>> {
    /// For the rest of the request, with a name in it whose every character is escaped.
    const ROOM: usize = 2048;
    let (mut pages, mut size) = (Vec::<Vec<T>>::new(), MAX_MESSAGE);
    for item in items {
        let length = to_json(&item).len() + 1;
        if size + length > MAX_MESSAGE {
            pages.push(Vec::new());
            size = ROOM;
        }
        size += length;
        pages.last_mut().expect("there is a first").push(item);
    }
    pages
}

fn send_once(request: &Request, wait: &Wait) -> Result<Reply> {
    let requests = &wait.shared().requests;
    let posted = loop {
        match requests.post(request, wait.deadline() + GRACE) {
            Some(receipt) => break Posted::new(receipt),
            None => wait.for_allocator()?,
        }
    };
    loop {
        if let Some(reply) = requests.reply(posted.0) {
            return Ok(reply);
        }
        if let Err(error) = wait.for_allocator() {
            if requests.withdraw(posted.0) && !request.is_repeatable() {
                let (allocator, cause) = wait.allocator_and_cause();
                return Err(Error::OutcomeUnknown { allocator, cause });
            }
            return Err(error);
        }
    }
}
