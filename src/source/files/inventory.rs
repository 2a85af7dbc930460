//! Tells, before each round of reading, what has become of the files that positions name.
//!
//! A file is known by its name and by its fingerprint, a hash of its first line.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use datafusion::common::{Result, exec_err};

use super::listing::{FolderListing, list};
use super::{MAX_LINE_BYTES, cannot_read};
use crate::source::{Offset, Position};

/// The bits of an offset's first number that count lines. The rest are the file's fingerprint,
/// which is the same in all its offsets, and so keeps their order.
pub const LINES: u64 = (1 << 40) - 1;
const ADVICE: &str = "give new messages a new file name, \
    or read everything again with the hint 'sync.reset' = 'true'";

/// The files that a folder has now, and which of them were renamed.
pub struct Inventory {
    pub files: FolderListing,
    /// The present name of each file, by that name and by any other that a position has for it.
    pub names: BTreeMap<String, String>,
}

impl Inventory {
    /// Refuses a file that has shrunk or was replaced. Unless `thorough`, a file whose length
    /// equals the bytes that were read is not opened.
    pub fn of(folder: &Path, positions: &[Position], thorough: bool) -> Result<Self> {
        let files = list(folder)?;
        let mut names: BTreeMap<_, _> =
            files.iter().map(|(name, _)| (name.clone(), name.clone())).collect();
        let mut checked = HashSet::new();
        for position in positions {
            for (name, length) in &files {
                let synced = position.get(name);
                if synced.1 > 0
                    && (thorough || synced.1 != *length)
                    && checked.insert((name, synced))
                {
                    check_same(&folder.join(name), *length, synced)?;
                }
            }
            add_renames(folder, &files, position, &mut names)?;
        }
        Ok(Self { files, names })
    }
}

/// Hashes the line without its line break, which may be written after the line was read.
pub fn fingerprint_of(first_line: &[u8]) -> u64 {
    twox_hash::XxHash64::oneshot(0, first_line.trim_ascii_end()) & !LINES
}

fn check_same(path: &Path, length: u64, synced: Offset) -> Result<()> {
    let name = path.display();
    if length < synced.1 {
        return exec_err!(
            "{name} has shrunk to {length} bytes, and {} were synced: {ADVICE}",
            synced.1
        );
    }
    if read_fingerprint(path)?.is_some_and(|fingerprint| fingerprint != synced.0 & !LINES) {
        return exec_err!(
            "{name} was replaced, as its first line is not the one that was synced: {ADVICE}"
        );
    }
    Ok(())
}

/// Takes a new file for a renamed one if a file that has gone had the same fingerprint, and as many
/// lines in the bytes that were read.
fn add_renames(
    folder: &Path,
    files: &FolderListing,
    position: &Position,
    names: &mut BTreeMap<String, String>,
) -> Result<()> {
    let mut gone: Vec<_> =
        position.0.iter().filter(|(name, read)| read.1 > 0 && !names.contains_key(*name)).collect();
    for (name, length) in files.iter().filter(|(name, _)| !position.0.contains_key(name)) {
        if gone.is_empty() {
            break;
        }
        let path = folder.join(name);
        let fingerprint = read_fingerprint(&path)?;
        for (index, &(former, read)) in gone.iter().enumerate() {
            if fingerprint == Some(read.0 & !LINES)
                && *length >= read.1
                && lines_in(&path, read.1).map_err(cannot_read(&path))? == read.0 & LINES
            {
                log::warn!(
                    "{} is taken for {former} renamed, and is read on from there",
                    path.display()
                );
                names.insert(former.clone(), name.clone());
                gone.swap_remove(index);
                break;
            }
        }
    }
    Ok(())
}

/// `None` if the file has gone since it was listed.
fn read_fingerprint(path: &Path) -> Result<Option<u64>> {
    let mut line = Vec::new();
    let read = File::open(path)
        .and_then(|file| BufReader::new(file.take(MAX_LINE_BYTES)).read_until(b'\n', &mut line));
    match read {
        Ok(_) => Ok(Some(fingerprint_of(&line))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(cannot_read(path)(error)),
    }
}

fn lines_in(path: &Path, bytes: u64) -> io::Result<u64> {
    let (mut start, mut lines) = (BufReader::new(File::open(path)?.take(bytes)), 0);
    while start.skip_until(b'\n')? > 0 {
        lines += 1;
    }
    Ok(lines)
}
