//! Compares a run with plain PostgreSQL's, and the differences with those that are listed.
//!
//! `listed/SUBJECT/PART.diff` holds a reason, in lines that start with `#`, and then exactly the lines that differ. So a
//! part that is listed cannot hide a second difference.

use idgen_tests::sandbox::project;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

/// What a run did, in named parts.
pub type Record = BTreeMap<String, String>;

/// Of each difference. The whole of it is in a file.
const LINES_SHOWN: usize = 120;

/// Panics unless each of the named `runs` differs from `plain` in just what is listed for `subject`.
pub fn compare(subject: &str, plain: &Record, runs: &[(&str, Record)]) {
    let listed = read_listed(&project().join("tests/compat/listed").join(subject));
    let (mut details, mut summary) = (String::new(), String::new());
    for (run, record) in runs {
        let found = format!("target/compat/found/{run}");
        let faults = faults(plain, record, &listed, &project().join(&found));
        details.extend(faults.values().map(|fault| format!("=== {run}: {fault}\n")));
        if !faults.is_empty() {
            let (count, parts) = (faults.len(), faults.into_keys().collect::<Vec<_>>().join(", "));
            summary += &format!("{run}: {count} of {} parts are not as listed: {parts}. See {found}\n", plain.len());
        }
    }
    assert!(summary.is_empty(), "{details}\n{summary}");
}

fn read_listed(folder: &Path) -> Record {
    let files = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    files.map(|file| (file.file_stem().unwrap().to_str().unwrap().into(), fs::read_to_string(file).unwrap())).collect()
}

/// What is wrong with each part. Leaves those that differ in the folder `found`.
fn faults(plain: &Record, adopted: &Record, listed: &Record, found: &Path) -> Record {
    if found.exists() {
        fs::remove_dir_all(found).unwrap();
    }
    fs::create_dir_all(found).unwrap();
    let parts: BTreeSet<_> = [plain, adopted, listed].into_iter().flat_map(Record::keys).collect();
    let fault = |part: &String| {
        let entry = listed.get(part);
        if plain.get(part) == adopted.get(part) {
            return entry.map(|_| format!("{part} is listed, but no longer differs"));
        }
        let diff = diff(found, part, plain.get(part), adopted.get(part));
        let changes = changed_lines(&diff);
        fs::write(found.join(format!("{part}.diff")), &changes).unwrap();
        let verdict = match entry {
            None => "differs, and is not listed",
            Some(entry) if !entry.starts_with("# ") => "is listed without a reason",
            Some(entry) if changed_lines(entry) != changes => "differs in another way than is listed",
            Some(_) => return None,
        };
        let shown: Vec<_> = diff.lines().take(LINES_SHOWN).collect();
        let rest = if diff.lines().count() > LINES_SHOWN { "\n[cut short]" } else { "" };
        Some(format!("{part} {verdict} (- plain, + with idgen)\n{}{rest}", shown.join("\n")))
    };
    parts.into_iter().filter_map(|part| Some((part.clone(), fault(part)?))).collect()
}

/// A unified diff, without the names of its files.
fn diff(folder: &Path, part: &str, plain: Option<&String>, adopted: Option<&String>) -> String {
    let files = [("plain", plain), ("idgen", adopted)].map(|(side, text)| {
        let file = folder.join(format!("{part}.{side}"));
        fs::write(&file, format!("{}\n", text.map_or("[not reached]", String::as_str))).unwrap();
        file
    });
    let output = Command::new("diff").args(["--text", "--unified"]).args(files).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).split_inclusive('\n').skip(2).collect()
}

fn changed_lines(diff: &str) -> String {
    diff.lines().filter(|line| line.starts_with(['-', '+'])).map(|line| format!("{}\n", line.trim_end())).collect()
}

#[test]
fn only_exactly_the_listed_differences_pass() {
    let folder = tempfile::tempdir().unwrap();
    let record = |text: Option<&str>| text.map(|text| ("part".into(), text.into())).into_iter().collect::<Record>();
    let verdict = |adopted, listed| {
        let mut faults = faults(&record(Some("a\nb")), &record(adopted), &record(listed), &folder.path().join("found"));
        faults.remove("part").unwrap_or("passes".into())
    };
    let entry = Some("# Why.\n-b\n+c\n");
    for (adopted, listed, expected) in [
        (Some("a\nb"), None, "passes"),
        (Some("a\nc"), entry, "passes"),
        (Some("a\nc"), None, "is not listed"),
        (Some("a\nb "), None, "is not listed"),
        (None, None, "+[not reached]"),
        (Some("a\nb"), entry, "no longer differs"),
        (Some("x\nc"), entry, "in another way"),
        (Some("a\nc"), Some("-b\n+c\n"), "without a reason"),
    ] {
        let verdict = verdict(adopted, listed);
        assert!(verdict.contains(expected), "{adopted:?}, {listed:?}: {verdict}");
    }
}
