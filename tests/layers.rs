//! The layers of `cuda-134`: a module imports only those below it. `docs/architecture.md` gives
//! the job of each.

use std::fs;
use std::path::Path;

/// From the lowest up. Modules of one row may not import each other.
const LAYERS: &[&[&str]] = &[
    &["error", "profiling"],
    &["driver"],
    &["device"],
    &["context"],
    &["stream"],
    &["memory"],
    &["module"],
    &["locality", "residency"],
    &[
        "fabric::header",
        "fabric::layout",
        "fabric::reduction",
        "fabric::route",
        "fabric::support",
    ],
    &["fabric::counter", "fabric::endpoint"],
    &["fabric::connection"],
    &["fabric::multicast"],
    &["fabric::transfer"],
    &["fabric"],
    &["atomic", "device_header", "interop", "layout"],
    &["graph", "future"],
    &["team"],
    &["launcher", "mps"],
    &["team::split"],
    // The crate's root, which re-exports from all of them.
    &[""],
    &["sim"],
];

/// The row and the name of the innermost layer that holds the item at `path`.
fn layer_of(path: &[&str]) -> (usize, &'static str) {
    let rows = LAYERS.iter().enumerate();
    rows.flat_map(|(row, names)| names.iter().map(move |&name| (row, name)))
        .filter(|(_, name)| path.starts_with(&name.split_terminator("::").collect::<Vec<_>>()))
        .max_by_key(|(_, name)| name.len())
        .expect("the root holds everything")
}

/// The `crate::` and `super::` paths in `source`, the text of `module`, that point the wrong way.
///
/// A path ends at its first brace, so `crate::{a, b}` counts as an import from the root.
fn wrong_imports<'a>(module: &[&'a str], source: &'a str) -> Vec<&'a str> {
    let (row, layer) = layer_of(module);
    let mut wrong = Vec::new();
    for line in source.lines() {
        let code = line.split("//").next().unwrap_or_default();
        let is_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
        // `pub(in crate::fabric)` is no import, and an indented `super` may be of an inline module.
        let paths = (code.split(|c| !is_path(c))).filter(|_| !code.contains("pub(in "));
        for path in paths {
            let mut target = match path.split_once("::") {
                Some(("crate", _)) => Vec::new(),
                Some(("super", _)) if !line.starts_with(' ') => module.to_vec(),
                _ => continue,
            };
            for segment in path.split("::") {
                match segment {
                    "crate" => {}
                    "super" => drop(target.pop()),
                    name => target.push(name),
                }
            }
            let (target_row, target_layer) = layer_of(&target);
            if target_layer != layer && target_row >= row {
                wrong.push(path);
            }
        }
    }
    wrong
}

/// Checks the file or folder at `path`, which is `module`, and gives what is wrong.
fn check(path: &Path, module: &[&str]) -> Vec<String> {
    if path.is_file() {
        let source = fs::read_to_string(path).unwrap();
        let wrong = wrong_imports(module, &source).into_iter();
        return wrong
            .map(|import| format!("{} imports {import}", path.display()))
            .collect();
    }
    let mut wrong = Vec::new();
    for entry in fs::read_dir(path).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if matches!(name, "lib" | "mod") {
            wrong.extend(check(&path, module));
            continue;
        }
        let inner = [module, &[name]].concat();
        if matches!(module, [] | ["fabric"]) && layer_of(&inner) == layer_of(module) {
            wrong.push(format!("{} is in no layer", path.display()));
        }
        wrong.extend(check(&path, &inner));
    }
    wrong
}

#[test]
fn every_import_points_down() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("cuda-134/src");
    let wrong = check(&source, &[]);
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn an_import_that_points_up_or_sideways_is_found() {
    let source = "use crate::stream::Stream; // not crate::team::Team\n\
                  use super::builder::EndpointBuilder;\n\
                  use super::super::transfer::Batch;\n\
                  use crate::fabric::Peer;\n\
                  fn f(_: crate::Team) {}";
    assert_eq!(
        wrong_imports(&["fabric", "endpoint", "state"], source),
        [
            "super::super::transfer::Batch",
            "crate::fabric::Peer",
            "crate::Team"
        ]
    );
    assert_eq!(
        wrong_imports(&["fabric", "route"], "use super::layout::Layout;"),
        ["super::layout::Layout"]
    );
}
