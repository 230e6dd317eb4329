//! The atomic word that all lock-free code is written against, so that the model checker runs
//! the very code that ships. Loads acquire and stores release.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

pub trait Word {
    fn holding(value: u64) -> Self;
    fn get(&self) -> u64;
    fn set(&self, value: u64);
    fn exchange(&self, value: u64) -> u64;
    fn increment(&self) -> u64;
    /// Stores `new` if the word still holds `current`, and otherwise returns what it holds.
    fn replace(&self, current: u64, new: u64) -> Result<u64, u64>;

    /// Applies `change` atomically, and returns the value that it was applied to.
    fn modify(&self, mut change: impl FnMut(u64) -> u64) -> u64 {
        let mut current = self.get();
        while let Err(seen) = self.replace(current, change(current)) {
            current = seen;
        }
        current
    }
}

macro_rules! word {
    ($atomic:ty) => {
        impl Word for $atomic {
            fn holding(value: u64) -> Self {
                Self::new(value)
            }
            #[inline]
            fn get(&self) -> u64 {
                self.load(Acquire)
            }
            #[inline]
            fn set(&self, value: u64) {
                self.store(value, Release)
            }
            #[inline]
            fn exchange(&self, value: u64) -> u64 {
                self.swap(value, AcqRel)
            }
            #[inline]
            fn increment(&self) -> u64 {
                self.fetch_add(1, AcqRel)
            }
            #[inline]
            fn replace(&self, current: u64, new: u64) -> Result<u64, u64> {
                self.compare_exchange(current, new, AcqRel, Acquire)
            }
        }
    };
}

word!(std::sync::atomic::AtomicU64);
#[cfg(test)]
word!(loom::sync::atomic::AtomicU64);
