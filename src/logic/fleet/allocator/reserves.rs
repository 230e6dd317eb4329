//! Tops members' reserves up.
//!
//! Invariant: a failover that needs no report skips every grant longer than a block that it can have
//! lost. Such a grant is first *promised* in the counter's row, which adds it to a failover's skip. It
//! is made only once any standby that lacks the promise would be promoted too late to pass for prompt.

use super::counter::Counter;
use super::state;
use crate::logic::draw::block::Block;
use crate::logic::draw::slot::RETRY;
use crate::logic::error::Result;
use crate::logic::fleet::history::RIPE;
use crate::logic::fleet::protocol::{Reply, TopUp};
use crate::logic::fleet::reserve;
use crate::logic::fleet::store::Store;
use crate::logic::time::Millis;

/// How old a write has to be before no prompt failover can lose it.
pub fn ripening(store: &impl Store) -> Result<Millis> {
    Ok(if store.failover_skip() > 0 && store.history()?.is_followed { RIPE } else { 0 })
}

/// It is answered even while nothing can be granted, since a member needs the receipt to draw on what it holds.
pub fn top_up(store: &impl Store, asked: &TopUp, owes_report: bool) -> Result<Reply> {
    let admitted = state::resume(store).and_then(|record| state::check_gathered(store, &record));
    if admitted.is_err() || owes_report {
        return Ok(Reply::AskAgain(RETRY));
    }
    let mut counter = Counter::lock(store, asked.tag)?;
    counter.check_live()?;
    let (block, again_in) = match grant(store, &mut counter, asked) {
        Err(error) if error.may_pass() => (None, Some(RETRY)),
        granted => granted?,
    };
    let row = counter.row();
    Ok(Reply::ToppedUp { block, steps: counter.steps(), ceiling: row.offered, cut: row.cut, again_in })
}

/// The block, if one is due, and when to ask for what is still lacking.
fn grant<S: Store>(store: &S, counter: &mut Counter<S>, asked: &TopUp) -> Result<(Option<Block>, Option<Millis>)> {
    let (&TopUp { tag, held, wanted, .. }, steps) = (asked, counter.steps());
    if held >= wanted {
        return Ok((None, None));
    }
    let most = counter.share()?;
    let size = reserve::shortfall(held.max(0), wanted, most, steps);
    if size == 0 {
        return Ok((None, None));
    }
    let ripening = ripening(store)?;
    if size <= steps.max_step || ripening == 0 {
        return Ok((Some(counter.grant_exactly(size)?), None));
    }
    if counter.row().promised == 0 {
        store.change_reserve(&tag, |row| row.promised_at = store.uptime())?;
        // The other members are likely to want as much.
        let promised = size.saturating_mul(store.count_listed()?).min(most);
        counter.edit(|row| row.promised = promised);
        counter.save();
    }
    // A promise of an earlier start is at least as old as this start.
    let promised_at = store.reserve_of(&tag)?.map_or(0, |row| row.promised_at);
    let age = if promised_at <= store.uptime() { store.uptime() - promised_at } else { store.uptime() };
    if age < ripening {
        let block = (held < steps.max_step).then(|| counter.grant_exactly(steps.max_step)).transpose()?;
        return Ok((block, Some(ripening - age)));
    }
    let promised = size.min(counter.row().promised);
    Ok((Some(counter.keep_promise(promised)?), (promised < size).then_some(0)))
}
