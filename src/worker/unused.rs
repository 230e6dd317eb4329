//! Carries what is left of the cached blocks over a clean stop, so that a single server counts on without a gap.
//!
//! Invariant: the file lists only values that nobody has taken or will, and it is gone for good
//! before any of them is given back. `CounterRow::take_back` decides whether they still may be.

use super::folder;
use crate::logic::draw::block::Block;
use crate::logic::draw::slot::SlotKey;
use crate::logic::fleet::protocol::to_json;
use crate::shared::chores::Usage;
use crate::shared::parts::Shared;

const FILE: &str = "unused.json";

/// Without the file there is only a gap, so a failure is not reported.
pub fn save(shared: &Shared) {
    if !matches!(shared.chores.usage(), Usage::Erasing | Usage::Erased) && shared.server.home().get().is_none() {
        let unused = shared.tags.surrender();
        if !unused.is_empty() {
            drop(folder::replace(&folder::path(FILE), to_json(&unused).as_bytes()));
        }
    }
}

/// Only a plain start of the same folder may use it, since any copy has the file too.
pub fn load(shared: &Shared, is_plain_start: bool) {
    let file = folder::take(FILE).ok().flatten().filter(|_| is_plain_start);
    let unused: Vec<(SlotKey, Block)> = file.and_then(|file| serde_json::from_slice(&file).ok()).unwrap_or_default();
    for (key, block) in unused {
        if let Some(handle) = shared.tags.bind(&key, shared.server.version()) {
            shared.tags.with(handle, |buffer| buffer.set_unused(block));
        }
    }
}
