//! A folder of files that hold one message a line. Files may grow, appear, be renamed and go.

mod inventory;
mod late;
mod listing;

use std::collections::BTreeMap;
use std::io::{self, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err, plan_err};
use itertools::Itertools;
use tokio::fs::File;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncSeekExt, BufReader};

use self::inventory::{Inventory, LINES, fingerprint_of};
use self::listing::FolderListing;
use super::message::{MessageEncoding, MessageReader};
use super::{
    Connector, MessageOrder, MessageSource, Offset, Position, Resume, Sink, Source, SourceOptions,
    Subscription,
};
use crate::task::blocking;

const MAX_LINE_BYTES: u64 = 256 << 20;
const READ_BYTES: usize = 1 << 20;
const POLL: Duration = Duration::from_millis(100);

pub fn connector(options: &mut SourceOptions) -> Result<Arc<dyn Connector>> {
    let path = options.require("path")?;
    let path = path.strip_prefix("file://").unwrap_or(&path);
    if path.contains("://") {
        return plan_err!("the 'path' of a files catalog must be a local folder");
    }
    let late_files = options.choose("late-files", &[("order", false), ("apply", true)])?;
    let (encoding, applies_late_files) =
        (MessageEncoding::parse(options, false)?, late_files == Some(true));
    Ok(Arc::new(MessageFolder { path: path.into(), encoding, applies_late_files }))
}

/// The options of a `files` catalog.
#[derive(Clone)]
struct MessageFolder {
    path: PathBuf,
    encoding: MessageEncoding,
    applies_late_files: bool,
}

#[async_trait]
impl Connector for MessageFolder {
    async fn open(&self, subscription: Subscription) -> Result<Source> {
        let real_path =
            tokio::fs::canonicalize(&self.path).await.map_err(cannot_read(&self.path))?;
        if !real_path.is_dir() {
            return plan_err!(
                "the 'path' of a files catalog must be a folder, and {} is a file",
                self.path.display()
            );
        }
        let mut identity = self.encoding.identity();
        let digest = twox_hash::XxHash64::oneshot(0, real_path.as_os_str().as_encoded_bytes());
        identity.insert("folder".to_owned(), format!("{digest:016x}"));
        Ok(Source::Messages(Box::new(FolderSource {
            folder: self.clone(),
            identity,
            streaming: subscription.streaming,
            reader: MessageReader::new(self.encoding.clone(), subscription),
        })))
    }

    fn locate(&self, stream: &str, Offset(line, _): Offset) -> String {
        format!("{}, line {}", self.path.join(stream).display(), line & LINES)
    }
}

/// Reads the files of a folder, each as a stream of its own.
struct FolderSource {
    folder: MessageFolder,
    identity: BTreeMap<String, String>,
    streaming: bool,
    reader: MessageReader,
}

#[async_trait]
impl MessageSource for FolderSource {
    fn identity(&self) -> BTreeMap<String, String> {
        self.identity.clone()
    }

    async fn follow(&mut self, resume: Resume, sink: &mut Sink) -> Result<()> {
        let mut read = resume.from.unwrap_or_default();
        let mut synced = resume.committed;
        let (mut warned, mut is_first) = (None, true);
        loop {
            synced.push(read.clone());
            let listed_at = SystemTime::now();
            let (folder, positions) = (self.folder.path.clone(), synced.clone());
            let mut inventory =
                blocking(move || Inventory::of(&folder, &positions, is_first)).await?;
            if !self.folder.applies_late_files {
                self.forget_files_to_reread(&mut inventory, &synced, *resume.order.lock())?;
            }
            let is_stale = |name: &String| inventory.names.get(name) != Some(name);
            if is_first || synced.iter().any(|position| position.0.keys().any(is_stale)) {
                read.rename(&inventory.names);
                synced.iter_mut().for_each(|position| position.rename(&inventory.names));
                sink.keep_streams(inventory.names.clone()).await?;
            }
            synced.pop();
            is_first = false;
            let round = self.read_files(&inventory.files, &mut read, sink).await?;
            if round.waiting.is_none() && !round.is_outdated {
                // No target is ahead of `read` any more.
                synced.clear();
            }
            if self.streaming && !round.is_outdated {
                sink.note_caught_up(listed_at);
            }
            if let Some(warning) = round.waiting
                && warned.replace(warning.clone()).as_ref() != Some(&warning)
            {
                log::warn!("{warning}");
            }
            if !self.streaming && !round.is_outdated {
                return Ok(());
            }
            sink.wait(tokio::time::sleep(POLL)).await?;
        }
    }
}

/// How a pass over the files ended.
#[derive(Default)]
struct PassEnd {
    /// A warning about an incomplete line at which the pass stopped.
    waiting: Option<String>,
    /// Whether a file had gone, or taken another name, since it was listed.
    is_outdated: bool,
}

impl FolderSource {
    /// Has the positions forget the files that must be read again after a late one.
    fn forget_files_to_reread(
        &self,
        inventory: &mut Inventory,
        positions: &[Position],
        order: MessageOrder,
    ) -> Result<()> {
        let renamed = |mut position: Position| {
            position.rename(&inventory.names);
            position
        };
        let positions: Vec<_> = positions.iter().dedup().cloned().map(renamed).collect();
        let again = late::files_to_reread(
            &self.folder.path,
            &inventory.files,
            &positions,
            order,
            &self.reader,
        )?;
        inventory.names.retain(|_, name| !again.contains(&name.as_str()));
        Ok(())
    }

    /// Reads up to the first line that is cut short, since later files hold newer changes than it.
    async fn read_files(
        &mut self,
        files: &FolderListing,
        read: &mut Position,
        sink: &mut Sink,
    ) -> Result<PassEnd> {
        for (index, (name, length)) in files.iter().enumerate() {
            if *length <= read.get(name).1 {
                continue;
            }
            let path = self.folder.path.join(name);
            let file = match File::open(&path).await {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    return Ok(PassEnd { is_outdated: true, ..PassEnd::default() });
                }
                file => file.map_err(cannot_read(&path))?,
            };
            let (reached, cut) = self.read_file(file, name, read.get(name), *length, sink).await?;
            read.advance(name, reached);
            let Some(place) = cut else { continue };
            let waiting = if index + 1 < files.len() {
                Some(format!(
                    "{place} is not complete yet, and the files after it wait for that line: finish or remove it"
                ))
            } else {
                (!self.streaming)
                    .then(|| format!("{place} is not complete yet, and is left for the next run"))
            };
            return Ok(PassEnd { waiting, ..PassEnd::default() });
        }
        Ok(PassEnd::default())
    }

    /// Returns how far it came, and the place of the last line if that is cut short.
    async fn read_file(
        &mut self,
        mut file: File,
        name: &str,
        mut at: Offset,
        length: u64,
        sink: &mut Sink,
    ) -> Result<(Offset, Option<String>)> {
        let path = self.folder.path.join(name);
        let failed = cannot_read(&path);
        let start = file.seek(SeekFrom::Start(at.1.saturating_sub(1))).await.map_err(&failed)?;
        let mut file =
            BufReader::with_capacity(READ_BYTES.min(length as usize), file.take(length - start));
        // A line that was taken without its end has been counted already.
        let mut is_new_line = at.1 == 0 || file.read_u8().await.map_err(&failed)? == b'\n';
        sink.set_stream(name).await?;
        let mut line = Vec::new();
        loop {
            line.clear();
            let bytes = (&mut file)
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut line)
                .await
                .map_err(&failed)? as u64;
            let lines = if at.1 == 0 { fingerprint_of(&line) } else { at.0 };
            let end =
                Offset(lines + u64::from(std::mem::replace(&mut is_new_line, true)), at.1 + bytes);
            let place = || self.folder.locate(name, end);
            match bytes {
                0 => return Ok((at, None)),
                // A file has no fingerprint until the text of its first line has begun.
                _ if at.1 == 0 && !line.ends_with(b"\n") && line.trim_ascii().is_empty() => {
                    return Ok((at, None));
                }
                MAX_LINE_BYTES => {
                    return exec_err!("{} is longer than {} MB", place(), MAX_LINE_BYTES >> 20);
                }
                _ => {}
            }
            let parsed = self.reader.parse(&line, None);
            match parsed.and_then(|parsed| self.reader.push(&parsed, None, sink)) {
                Err(corrupt) if corrupt.is_cut_short && !line.ends_with(b"\n") => {
                    return Ok((at, Some(place())));
                }
                Err(corrupt) => self.reader.reject(corrupt, place(), sink)?,
                Ok(()) => {}
            }
            sink.commit(end).await?;
            at = end;
        }
    }
}

fn cannot_read(path: &Path) -> impl Fn(io::Error) -> DataFusionError {
    move |error| exec_datafusion_err!("cannot read {}: {error}", path.display())
}
