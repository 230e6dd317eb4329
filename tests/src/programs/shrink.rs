//! Makes a program shorter while its last step still differs.

use super::step::Step;
use super::trial::{Difference, Servers, Trial};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// After that, the program is given as far as it has shrunk.
const PATIENCE: Duration = Duration::from_secs(30);

struct Shrinker<'a> {
    servers: &'a mut Servers,
    steps: Vec<Step>,
    difference: Difference,
    deadline: Instant,
}

/// Removes the steps that have a word in common, and then runs of steps, long ones first.
pub fn shrink(servers: &mut Servers, steps: Vec<Step>, difference: Difference) -> (Vec<Step>, Difference) {
    let mut shrinker = Shrinker { servers, steps, difference, deadline: Instant::now() + PATIENCE };
    let mut common: Vec<_> = Vec::from_iter(BTreeSet::from_iter(shrinker.steps.iter().flat_map(subjects)));
    common.sort_by_key(|word| shrinker.steps.iter().filter(|step| !subjects(step).contains(word)).count());
    for word in &common {
        shrinker.try_without(|_, step| subjects(step).contains(word));
    }
    for size in [8, 3, 1, 1] {
        for start in (0..shrinker.steps.len()).step_by(size).rev() {
            shrinker.try_without(|index, _| (start..start + size).contains(&index));
        }
    }
    (shrinker.steps, shrinker.difference)
}

/// Its command, and the objects that it names, each of which is a letter and a digit.
fn subjects(step: &Step) -> Vec<String> {
    let text = step.action.text();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).enumerate();
    let is_name = |word: &str| matches!(word.as_bytes(), [b'a'..=b'z', b'0'..=b'9']);
    words.filter(|&(index, word)| index == 0 || is_name(word)).map(|(_, word)| word.into()).collect()
}

impl Shrinker<'_> {
    /// The first step to differ has to stay the last one. Otherwise every fault would shrink to the commonest.
    fn try_without(&mut self, is_removed: impl Fn(usize, &Step) -> bool) {
        let last = self.steps.len() - 1;
        let kept = self.steps.iter().enumerate().filter(|&(index, step)| index == last || !is_removed(index, step));
        let kept: Vec<_> = kept.map(|(_, step)| step.clone()).collect();
        if kept.len() == self.steps.len() || Instant::now() > self.deadline {
            return;
        }
        let mut trial = Trial::begin(self.servers);
        let difference = kept.into_iter().find_map(|step| trial.take(step).err());
        if let Some(difference) = difference.filter(|_| trial.steps.last() == self.steps.last()) {
            (self.steps, self.difference) = (trial.steps, difference);
        }
    }
}
