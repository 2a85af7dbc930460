//! The files of a folder, in the order in which they are read.

use std::io;
use std::path::Path;

use datafusion::common::{Result, exec_err};

use super::cannot_read;

const MAX_FOLDER_DEPTH: usize = 16;

/// Each file's path within the folder, and its length.
pub type FolderListing = Vec<(String, u64)>;

pub fn list(folder: &Path) -> Result<FolderListing> {
    let mut files = walk(folder, 0)?;
    files.sort_by(|(left, _), (right, _)| {
        natord::compare(&by_value(left), &by_value(right)).then_with(|| left.cmp(right))
    });
    Ok(files)
}

fn walk(folder: &Path, depth: usize) -> Result<FolderListing> {
    if depth > MAX_FOLDER_DEPTH {
        return exec_err!("{} is more than {MAX_FOLDER_DEPTH} folders deep", folder.display());
    }
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder).map_err(cannot_read(folder))? {
        let entry = entry.map_err(cannot_read(folder))?;
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        if name.starts_with(['.', '_']) {
            continue;
        }
        match std::fs::metadata(&path) {
            Ok(found) if found.is_dir() => {
                files.extend(
                    walk(&path, depth + 1)?
                        .into_iter()
                        .map(|(inner, length)| (format!("{name}/{inner}"), length)),
                );
            }
            Ok(found) => files.push((name, found.len())),
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {}
            Err(error) => return Err(cannot_read(&path)(error)),
        }
    }
    Ok(files)
}

/// Drops leading zeros, which `natord` would take for the digits of a fraction.
fn by_value(name: &str) -> String {
    let mut out = String::with_capacity(name.len());
    let mut chars = name.chars().peekable();
    while let Some(char) = chars.next() {
        let leads = !out.ends_with(|last: char| last.is_ascii_digit())
            && chars.peek().is_some_and(char::is_ascii_digit);
        if char != '0' || !leads {
            out.push(char);
        }
    }
    out
}
