//! The layout of `src`: imports point down the list of folders, and no two modules need each other.

use idgen_tests::sandbox::project;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

const FOLDERS: [&str; 9] = ["api", "columns", "caller", "worker", "allocator", "shared", "settings", "pg", "logic"];

type Graph = BTreeMap<String, BTreeSet<String>>;

/// The source of each module but the tests, by a path such as `logic/draw/slot`.
fn modules(folder: &Path, prefix: &str, found: &mut BTreeMap<String, String>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = format!("{prefix}{}", path.file_stem().unwrap().display());
        if path.is_file() {
            found.insert(name, std::fs::read_to_string(path).unwrap());
        } else if !path.ends_with("tests") {
            modules(&path, &format!("{name}/"), found);
        }
    }
}

/// `a/b/c` for `a::b::c`, and both `a/b` and `a/c` for `a::{b, c::d}`.
fn paths(text: &str) -> Vec<String> {
    let head = |text: &str| {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).next().unwrap().replace("::", "/")
    };
    match text.split_once('{').filter(|(before, _)| before.replace("::", "/") == head(text)) {
        Some((_, list)) => list.split(';').next().unwrap().split(',').map(|part| head(text) + &head(part)).collect(),
        None => vec![head(text)],
    }
}

fn imports(name: &str, all: &BTreeMap<String, String>) -> BTreeSet<String> {
    let (source, folder) = (&all[name], name.rsplit_once('/').map_or("", |(folder, _)| folder));
    let siblings = source.split("super::").skip(1).flat_map(paths).map(|path| format!("{folder}/{path}"));
    let named: Vec<_> = siblings.chain(source.split("crate::").skip(1).flat_map(paths)).collect();
    let is_used = |module: &&String| named.iter().any(|path| format!("{path}/").starts_with(&format!("{module}/")));
    all.keys().filter(is_used).filter(|&module| module != name).cloned().collect()
}

/// What is left once every module that imports nothing left has been taken away.
fn cycles(mut graph: Graph) -> Vec<String> {
    while let Some(leaf) =
        graph.iter().find(|(_, uses)| uses.iter().all(|used| !graph.contains_key(used))).map(|(name, _)| name.clone())
    {
        graph.remove(&leaf);
    }
    graph.into_keys().collect()
}

#[test]
fn imports_point_down_and_form_no_cycle() {
    let mut all = BTreeMap::new();
    modules(&project().join("src"), "", &mut all);
    let mut graph: Graph = all.keys().map(|name| (name.clone(), imports(name, &all))).collect();
    let rank = |name: &str| FOLDERS.iter().position(|&folder| name.split('/').next() == Some(folder));
    for (name, uses) in &graph {
        assert_eq!(uses.iter().find(|used| rank(used) < rank(name)), None, "{name}");
    }
    assert!(graph["caller/segments"].contains("pg/text") && graph["caller/segments"].contains("logic/draw/slot"));
    assert_eq!(cycles(graph.clone()), [""; 0]);
    graph.get_mut("logic/error").unwrap().insert("logic/codes/layout".into());
    assert_ne!(cycles(graph), [""; 0]);
}
