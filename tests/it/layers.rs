//! Holds each module to importing only those below it.

use std::path::{Path, PathBuf};

use regex::Regex;

const TOP_TO_BOTTOM: [&str; 23] = [
    "cli",
    "slt",
    "service",
    "session",
    "cluster",
    "embed",
    "sql",
    "sync",
    "source",
    "provider",
    "write",
    "read",
    "exec",
    "catalog",
    "table",
    "datafile",
    "merge",
    "functions",
    "format",
    "cache",
    "environment",
    "task",
    "walk",
];

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

fn may_import(importer: &str, imported: &str) -> bool {
    let height = |name| TOP_TO_BOTTOM.iter().position(|layer| *layer == name);
    match (importer, height(importer), height(imported)) {
        ("source", ..) => matches!(imported, "source" | "format" | "task"),
        (_, Some(importer), Some(imported)) => importer <= imported,
        _ => false,
    }
}

#[test]
fn imports_point_down() {
    let import = Regex::new(r"\bcrate::(\w+|\{[^}]*\}?)").unwrap();
    let mut upward = Vec::new();
    for file in rust_files(Path::new("src")) {
        let module = Path::new(file.iter().nth(1).unwrap()).file_stem().unwrap().to_str().unwrap();
        if matches!(module, "bin" | "lib") {
            continue;
        }
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        for found in code.flat_map(|line| import.captures_iter(line)) {
            let names = found[1].trim_matches(['{', '}']).split(", ");
            upward.extend(
                names
                    .filter(|name| !may_import(module, name))
                    .map(|name| format!("{} imports {name}", file.display())),
            );
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}

/// Files that import each other in a circle can only be understood all at once.
#[test]
fn the_files_of_these_folders_import_each_other_in_no_circle() {
    let import = Regex::new(r"(?m)^use super::([^;]*);").unwrap();
    for folder in ["src/exec", "src/format/options"] {
        let named = |file: PathBuf| {
            let text = std::fs::read_to_string(&file).unwrap();
            let paths = import.captures_iter(&text).map(|found| found[1].to_owned());
            let heads = paths.map(|path| path.split("::").next().unwrap().to_owned());
            (
                file.file_stem().unwrap().to_str().unwrap().to_owned(),
                heads.collect::<Vec<_>>().join(","),
            )
        };
        let mut left: Vec<_> = rust_files(Path::new(folder)).into_iter().map(named).collect();
        let imports = |heads: &str, name: &str| {
            heads.split(|c: char| c != '_' && !c.is_alphanumeric()).any(|word| word == name)
        };
        while let Some(leaf) =
            left.iter().position(|(_, heads)| !left.iter().any(|(name, _)| imports(heads, name)))
        {
            left.remove(leaf);
        }
        assert!(left.is_empty(), "in {folder}: {left:#?}");
    }
}
