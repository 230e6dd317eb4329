//! Where a backend leaves a request for the worker to carry to the allocator, and finds the reply.
//! Runs under one lock; times are monotonic milliseconds.

use super::name::clip;
use super::protocol::{Reply, Request, to_json};
use crate::error::Failure;
use arrayvec::ArrayString;

const BOXES: usize = 8;

/// A request or a reply in shared memory. The largest is an error that quotes a tag twice.
#[derive(Default)]
pub struct Letter(ArrayString<6144>);

impl Letter {
    pub fn from_reply(reply: &Reply) -> Letter {
        match (ArrayString::from(&to_json(reply)), reply) {
            (Ok(json), _) => Letter(json),
            (Err(_), Reply::Failed(failure)) => {
                let message = clip::<512>(&failure.message).to_string();
                Letter::from_reply(&Reply::Failed(Failure { message, hint: None, ..failure.clone() }))
            }
            (Err(_), _) => unreachable!("other replies to a backend are small"),
        }
    }

    pub fn read<T: serde::de::DeserializeOwned>(&self) -> T {
        serde_json::from_str(&self.0).expect("a letter holds what was written to it")
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Free,
    Due {
        at: u64,
    },
    Sent,
    Answered,
}

#[derive(Default)]
struct Pigeonhole {
    stage: Stage,
    number: u64,
    /// After this the sender has given up, or died, and the place can be reused.
    expires: u64,
    letter: Letter,
}

#[derive(Default)]
pub struct Mailbox {
    holes: [Pigeonhole; BOXES],
    last_number: u64,
}

impl Mailbox {
    /// The letter's number, or None while the mailbox is full.
    pub fn post(&mut self, request: &Request, now: u64, expires: u64) -> Option<u64> {
        let hole = self.holes.iter_mut().find(|hole| hole.stage == Stage::Free || hole.expires < now)?;
        self.last_number += 1;
        let letter = Letter(clip(&to_json(request)));
        *hole = Pigeonhole { stage: Stage::Due { at: now }, number: self.last_number, expires, letter };
        Some(hole.number)
    }

    /// Hands the worker each due request that `accept` takes.
    pub fn collect(&mut self, now: u64, mut accept: impl FnMut(u64, Request) -> bool) {
        for hole in &mut self.holes {
            let due = matches!(hole.stage, Stage::Due { at } if at <= now) && hole.expires >= now;
            if due && accept(hole.number, hole.letter.read()) {
                hole.stage = Stage::Sent;
            }
        }
    }

    pub fn answer(&mut self, number: u64, reply: &Reply) {
        if let Some(hole) = self.hole(number) {
            (hole.stage, hole.letter) = (Stage::Answered, Letter::from_reply(reply));
        }
    }

    pub fn resend(&mut self, number: u64, at: u64) {
        if let Some(hole) = self.hole(number) {
            hole.stage = Stage::Due { at };
        }
    }

    pub fn reply(&mut self, number: u64) -> Option<Reply> {
        self.hole(number).filter(|hole| hole.stage == Stage::Answered).map(|hole| hole.letter.read())
    }

    /// Frees the place, and says whether the request may have reached the allocator unanswered.
    pub fn withdraw(&mut self, number: u64) -> bool {
        self.hole(number).is_none_or(|hole| std::mem::take(hole).stage == Stage::Sent)
    }

    fn hole(&mut self, number: u64) -> Option<&mut Pigeonhole> {
        self.holes.iter_mut().find(|hole| hole.number == number)
    }
}
