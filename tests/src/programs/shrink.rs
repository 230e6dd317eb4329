//! Makes a program shorter while its last step still differs.

use super::step::Step;
use super::trial::{Difference, Servers, Trial};

/// Removes runs of steps, long ones first, until no single step can go.
pub fn shrink(servers: &mut Servers, mut steps: Vec<Step>, mut difference: Difference) -> (Vec<Step>, Difference) {
    let mut size = steps.len().div_ceil(2);
    loop {
        let before = steps.len();
        let mut end = before - 1;
        while end > 0 {
            let start = end.saturating_sub(size);
            if let Some(shorter) = replay(servers, &[&steps[..start], &steps[end..]].concat()) {
                (steps, difference) = shorter;
            }
            end = start.min(steps.len() - 1);
        }
        if size == 1 && steps.len() == before {
            return (steps, difference);
        }
        size = size.div_ceil(2).min(steps.len().div_ceil(2));
    }
}

/// None unless the first step to differ is like the last. Otherwise every fault would shrink to the commonest.
fn replay(servers: &mut Servers, steps: &[Step]) -> Option<(Vec<Step>, Difference)> {
    let mut trial = Trial::begin(servers);
    let difference = steps.iter().find_map(|step| trial.take(step.clone()).err())?;
    (trial.steps.last() == steps.last()).then_some((trial.steps, difference))
}
