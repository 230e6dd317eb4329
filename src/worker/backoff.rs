//! The pause before another attempt, which doubles with each failure.

use crate::logic::time::Millis;

pub struct Backoff {
    first: Millis,
    longest: Millis,
    next: Millis,
}

impl Backoff {
    pub fn new(first: Millis, longest: Millis) -> Backoff {
        Backoff { first, longest, next: first }
    }

    pub fn pause(&mut self) -> Millis {
        let pause = self.next;
        self.next = (2 * pause).min(self.longest);
        pause
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}
