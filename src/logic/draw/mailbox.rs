//! Where a backend leaves a request for the allocator, and finds the reply.
//!
//! Each is carried out at most once. Only its caller can post it again, so nothing is resent once nobody waits.
//! Messages are opaque bytes here, because this runs under a lock.

use crate::logic::time::Monotonic;
use arrayvec::ArrayVec;

const PLACES: usize = 8;
pub const MAX_MESSAGE: usize = 32_768;

/// Names one request. Numbers are never reused, so a late reply cannot reach the next caller.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Receipt(u64);

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Free,
    Posted,
    Sent,
    Answered,
}

#[derive(Default)]
struct Place {
    stage: Stage,
    receipt: Receipt,
    /// After this the caller has given up, or died, and the place can be reused.
    expires: Monotonic,
    message: ArrayVec<u8, MAX_MESSAGE>,
}

impl Place {
    fn fill(&mut self, stage: Stage, message: &[u8]) {
        self.stage = stage;
        self.message.clear();
        self.message.try_extend_from_slice(message).expect("the caller checked the length");
    }
}

#[derive(Default)]
pub struct Mailbox {
    places: [Place; PLACES],
    last: Receipt,
}

impl Mailbox {
    /// None while the mailbox is full.
    pub fn post(&mut self, request: &[u8], now: Monotonic, expires: Monotonic) -> Option<Receipt> {
        let place = self.places.iter_mut().find(|place| place.stage == Stage::Free || place.expires < now)?;
        self.last.0 += 1;
        (place.receipt, place.expires) = (self.last, expires);
        place.fill(Stage::Posted, request);
        Some(self.last)
    }

    pub fn posted(&self, now: Monotonic) -> Vec<(Receipt, Vec<u8>)> {
        self.with_stage(Stage::Posted, now)
    }

    pub fn sent(&self, now: Monotonic) -> Vec<(Receipt, Vec<u8>)> {
        self.with_stage(Stage::Sent, now)
    }

    /// False if it was withdrawn meanwhile, and must not be sent.
    pub fn mark_sent(&mut self, receipt: Receipt) -> bool {
        self.place(receipt)
            .filter(|place| place.stage == Stage::Posted)
            .map(|place| place.stage = Stage::Sent)
            .is_some()
    }

    pub fn requeue(&mut self, receipt: Receipt) {
        self.place(receipt)
            .filter(|place| place.stage == Stage::Sent)
            .into_iter()
            .for_each(|place| place.stage = Stage::Posted);
    }

    pub fn answer(&mut self, receipt: Receipt, reply: &[u8]) {
        self.place(receipt).into_iter().for_each(|place| place.fill(Stage::Answered, reply));
    }

    pub fn reply(&mut self, receipt: Receipt) -> Option<Vec<u8>> {
        self.place(receipt).filter(|place| place.stage == Stage::Answered).map(|place| place.message.to_vec())
    }

    /// Frees the place, and says whether the request may have reached the allocator.
    pub fn withdraw(&mut self, receipt: Receipt) -> bool {
        self.place(receipt).is_none_or(|place| std::mem::take(&mut place.stage) != Stage::Posted)
    }

    fn with_stage(&self, stage: Stage, now: Monotonic) -> Vec<(Receipt, Vec<u8>)> {
        let found = self.places.iter().filter(|place| place.stage == stage && place.expires >= now);
        found.map(|place| (place.receipt, place.message.to_vec())).collect()
    }

    fn place(&mut self, receipt: Receipt) -> Option<&mut Place> {
        self.places.iter_mut().find(|place| place.receipt == receipt && place.stage != Stage::Free)
    }
}
