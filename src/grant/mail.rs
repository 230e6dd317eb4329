//! A backend's side of the mailbox: it never touches the network itself.

use super::shared::Shared;
use super::wait::Wait;
use crate::error::{Error, Result};
use crate::logic::protocol::{Reply, Request};
use crate::pg::clock;

/// Keeps a reply this long past the deadline, for a sender that is slow to wake. Milliseconds.
const GRACE: u64 = 1000;

/// Withdraws the letter, also when the statement is cancelled.
struct Posted(&'static Shared, u64);

impl Drop for Posted {
    fn drop(&mut self) {
        self.0.state.with(|state| state.mailbox.withdraw(self.1));
    }
}

/// Has the worker put `request` to the allocator, where it commits on its own.
pub fn send(shared: &'static Shared, request: &Request, wait: &Wait) -> Result<Reply> {
    let posted = loop {
        match shared.state.with(|state| state.mailbox.post(request, clock::monotonic(), wait.deadline() + GRACE)) {
            Some(number) => break Posted(shared, number),
            None => wait.for_allocator()?,
        }
    };
    loop {
        match shared.state.with(|state| state.mailbox.reply(posted.1)) {
            Some(Reply::Failed(failure)) => return Err(Error::Relayed(failure)),
            Some(reply) => return Ok(reply),
            None => {}
        }
        if let Err(error) = wait.for_allocator() {
            if shared.state.with(|state| state.mailbox.withdraw(posted.1)) && !request.is_repeatable() {
                let (allocator, cause) = wait.allocator_and_cause();
                return Err(Error::OutcomeUnknown { allocator, cause });
            }
            return Err(error);
        }
    }
}
