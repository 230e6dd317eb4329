//! Programs that are written out, for the same judge.

use super::step::{ADOPT, Action, FIND_UNADOPTED, REVERT, Step};
use super::trial::{Servers, Trial};

/// Later differences mostly follow from the first ones.
const MOST_SHOWN: usize = 6;

/// Runs `setup` and `script` on a plain and an adopted database, and compares every outcome and the last dump.
/// It does so twice: with `public` adopted after the setup, and before it.
///
/// A semicolon at the end of a line ends a step. A step must succeed on the plain database, or fail there if `!` is
/// in front, so that a mistake in the script is no pass. `2:` in front of that is for the second session.
/// Besides SQL there are `RECONNECT`, `RESTART`, `REVERT`, `DUMP`, `RESTORE` and `RESTORE WITHOUT IDGEN`.
pub fn compare_script(setup: &str, script: &str) {
    let mut servers = Servers::start();
    let mut report = Vec::new();
    for (when, opening) in [("after", [setup, "ADOPT"]), ("before", ["ADOPT", setup])] {
        let mut trial = Trial::begin(&mut servers);
        let parts = opening.into_iter().chain(["ALL ADOPTED", script, "RESET ROLE", "DUMP"]);
        let steps = parts.flat_map(|part| part.split(";\n")).map(str::trim).filter(|text| !text.is_empty());
        let differences = steps.filter_map(|text| take(&mut trial, text)).take(MOST_SHOWN);
        report.extend(differences.map(|difference| format!("-- Adopted {when} the setup:\n{difference}")));
    }
    drop(servers);
    assert!(report.is_empty(), "the databases differ\n{}", report.join("\n"));
}

/// Describes the difference, if there is one.
fn take(trial: &mut Trial, text: &str) -> Option<String> {
    let (session, rest) = text.strip_prefix("2: ").map_or((0, text), |rest| (1, rest));
    let (must_fail, rest) = rest.strip_prefix("! ").map_or((false, rest), |rest| (true, rest));
    let action = match rest {
        "ADOPT" => ADOPT,
        "ALL ADOPTED" => FIND_UNADOPTED,
        "REVERT" => REVERT,
        "RECONNECT" => Action::Reconnect,
        "RESTART" => Action::Restart,
        "DUMP" => Action::Dump,
        "RESTORE" => Action::Restore,
        "RESTORE WITHOUT IDGEN" => Action::RestoreWithoutIdgen,
        sql => Action::statement(sql),
    };
    let (steps, errors) = (trial.steps.len(), trial.errors);
    let outcome = trial.take(Step { session, action, condition: None });
    assert!(trial.steps.len() > steps, "this step cannot be taken here: {text}");
    assert_eq!(trial.errors > errors, must_fail, "{text}\nOn the plain database it gives: {}", trial.outcome);
    outcome.err().map(|difference| format!("{text};\n{difference}"))
}
