//! A file that arrives, or grows, after files with later names were read.
//!
//! If the late file's changes come after those of the later files in the database's log, it is
//! simply applied. If not, the later files are read again after it, which leaves a table that
//! upserts as if all had come in order.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use datafusion::common::{Result, exec_err};

use super::cannot_read;
use super::listing::FolderListing;
use crate::source::message::{MessageReader, ParsedMessage};
use crate::source::{MessageOrder, Offset, Position};

/// So much of a file's start or end is searched for places in the log.
const SEARCHED_BYTES: u64 = 4 << 20;

/// The files that must be read again from their start.
pub fn files_to_reread<'a>(
    folder: &Path,
    files: &'a FolderListing,
    positions: &[Position],
    order: MessageOrder,
    reader: &MessageReader,
) -> Result<Vec<&'a str>> {
    let mut again = Vec::new();
    for position in positions.iter().filter(|_| order != MessageOrder::Irrelevant) {
        let last = files.iter().rposition(|(name, _)| position.get(name).1 > 0).unwrap_or(0);
        for (index, (late, length)) in files[..last].iter().enumerate() {
            let read = position.get(late).1;
            let start = read..(read + SEARCHED_BYTES).min(*length);
            let (changes, is_all) =
                (places(&folder.join(late), &start, reader)?, start.end == *length);
            if changes.is_empty() && is_all {
                continue;
            }
            let first = changes.into_iter().flatten().min();
            for (name, _) in &files[index + 1..=last] {
                let read = position.get(name).1;
                let end = read.saturating_sub(SEARCHED_BYTES)..read;
                let changes = places(&folder.join(name), &end, reader)?;
                if changes.is_empty() && end.start == 0 {
                    continue;
                }
                match (first, changes.into_iter().flatten().max()) {
                    (Some(first), Some(last)) if first > last => {}
                    (Some(_), _) if order == MessageOrder::Mendable => again.push(name.as_str()),
                    _ => return refuse(late, name, first.is_some()),
                }
            }
        }
    }
    Ok(again)
}

fn refuse<T>(late: &str, read: &str, has_places: bool) -> Result<T> {
    let cause = match has_places {
        true => "a target aggregates or appends, so that it cannot take that file again",
        false => "its messages do not tell which changes are older",
    };
    exec_err!(
        "{late} has come after {read} was synced, and {cause}. If the order does not matter, or {late} \
         is the newer, add the hint 'late-files' = 'apply'. To read all files in order, add 'sync.reset' = 'true'"
    )
}

/// The log position, if it names one, of each change to a selected table in these bytes of the
/// file.
fn places(path: &Path, bytes: &Range<u64>, reader: &MessageReader) -> Result<Vec<Option<Offset>>> {
    let mut text = Vec::new();
    let mut read = || -> io::Result<usize> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(bytes.start))?;
        file.take(bytes.end - bytes.start).read_to_end(&mut text)
    };
    match if bytes.is_empty() { Ok(0) } else { read() } {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            return Err(cannot_read(path)(error));
        }
        _ => {}
    }
    let place = |line| match reader.parse(line, None) {
        Ok(ParsedMessage::Change(message)) => Some(message.place),
        _ => None,
    };
    Ok(text.split(|byte| *byte == b'\n').filter_map(place).collect())
}
