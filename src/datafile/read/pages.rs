//! Fetches the pages of a row group shortly before the decoder needs them.
//!
//! The parquet crate's own async reader fetches a whole row group first. A merge of many runs would
//! then hold too much memory, and a LIMIT could not stop early.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use datafusion::common::Result;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use datafusion::physical_plan::metrics::Count;
use object_store::path::Path;
use object_store::{GetResultPayload, ObjectStoreExt};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::footer::Footer;
use super::page_index::IndexedRowGroup;
use super::{FileAccess, tails};
use crate::datafile::{checksum, damaged};

/// Limits the files that are held open, to well below the usual limit of a process. Without a
/// permit, a local file's pages are fetched as from any other store.
static HANDLES: Semaphore = Semaphore::const_new(128);

/// The pages still to fetch, in the order in which they are needed.
pub struct PageQueue {
    /// The first row that needs the bytes, and their place in the file.
    wanted: VecDeque<(usize, Range<u64>)>,
    pub pages: Pages,
}

impl PageQueue {
    /// An empty queue whose pages are read straight from a local file, if the store hands one out.
    /// The file must have an offset index.
    pub async fn local(storage: &FileAccess, path: &Path, footer: &Footer) -> Result<Option<Self>> {
        let Ok(permit) = HANDLES.try_acquire() else { return Ok(None) };
        let GetResultPayload::File(file, _) = storage.store.get(path).await?.payload else {
            return Ok(None);
        };
        let source = PageSource::Local {
            file: Arc::new((file, permit)),
            bytes_read: storage.bytes_read.clone(),
        };
        let pages = Pages { source, is_sealed: footer.is_sealed };
        Ok(Some(Self { wanted: VecDeque::new(), pages }))
    }

    /// The pages that hold rows of `spans`. Without an offset index, whole column chunks.
    pub fn new(
        row_group: &IndexedRowGroup,
        rows: &Range<usize>,
        leaves: &[usize],
        spans: &[Range<usize>],
        is_sealed: bool,
    ) -> Self {
        let mut wanted = Vec::new();
        for &leaf in leaves {
            let (start, length) = row_group.metadata().column(leaf).byte_range();
            let pages = row_group.pages(leaf);
            // What precedes the first data page is the dictionary.
            wanted
                .push((0, start..pages.first().map_or(start + length, |page| page.offset as u64)));
            for (index, page) in pages.iter().enumerate() {
                let first_row = rows.start + page.first_row_index as usize;
                let next = pages.get(index + 1);
                let end = next.map_or(rows.end, |next| rows.start + next.first_row_index as usize);
                let span = spans.get(spans.partition_point(|span| span.end <= first_row));
                if span.is_some_and(|span| span.start < end) {
                    let offset = page.offset as u64;
                    wanted.push((first_row, offset..offset + page.compressed_page_size as u64));
                }
            }
        }
        wanted.retain(|(_, bytes)| !bytes.is_empty());
        wanted.sort_by_key(|&(row, _)| row);
        let pages = Pages { source: PageSource::Fetched(Arc::default()), is_sealed };
        Self { wanted: wanted.into(), pages }
    }

    /// Fetches what the rows before `end` need, if anything, and then on up to `read_ahead` bytes.
    /// Returns the number of bytes fetched.
    pub async fn fetch(
        &mut self,
        storage: &FileAccess,
        path: &Path,
        end: usize,
        read_ahead: usize,
    ) -> Result<usize> {
        let (mut pages, mut size) = (Vec::new(), 0);
        while let Some((_, page)) =
            self.wanted.pop_front_if(|(row, _)| *row < end || (1..read_ahead).contains(&size))
        {
            size += (page.end - page.start) as usize;
            pages.push(page);
        }
        let (PageSource::Fetched(fetched), false) = (&self.pages.source, pages.is_empty()) else {
            return Ok(0);
        };
        pages.sort_by_key(|page| page.start);
        let neighbours = || pages.chunk_by(|left, right| left.end == right.start);
        let ranges: Vec<_> = neighbours().map(|run| run[0].start..run[run.len() - 1].end).collect();
        let replies = match tails::find(storage, path, &ranges) {
            Some(replies) => replies,
            None => storage.store.get_ranges(path, &ranges).await?,
        };
        storage.bytes_read.add(size);
        let mut fetched = fetched.lock();
        for (run, mut bytes) in neighbours().zip(replies) {
            for page in run {
                let length = ((page.end - page.start) as usize).min(bytes.len());
                fetched.insert(page.start, bytes.split_to(length));
            }
        }
        Ok(size)
    }
}

/// Where the decoder takes its pages from.
#[derive(Clone)]
pub struct Pages {
    source: PageSource,
    is_sealed: bool,
}

#[derive(Clone)]
enum PageSource {
    /// Fetched bytes by their offset in the file. A page is dropped when the decoder takes it.
    Fetched(Arc<Mutex<BTreeMap<u64, Bytes>>>),
    /// Read on the decoder's own thread, so that a page is still in the processor's cache when it
    /// is decoded. Handing a read to another thread takes longer than the read.
    Local { file: Arc<(File, SemaphorePermit<'static>)>, bytes_read: Count },
}

impl Pages {
    pub fn memory_size(&self) -> usize {
        match &self.source {
            PageSource::Fetched(fetched) => fetched.lock().values().map(Bytes::len).sum(),
            PageSource::Local { .. } => 0,
        }
    }
}

fn starting_at(
    fetched: &BTreeMap<u64, Bytes>,
    start: u64,
    at_least: usize,
) -> ParquetResult<Bytes> {
    let before = fetched.range(..=start).next_back();
    let rest =
        before.map(|(offset, bytes)| bytes.slice(((start - offset) as usize).min(bytes.len())..));
    rest.filter(|rest| rest.len() >= at_least)
        .ok_or_else(|| ParquetError::EOF(format!("the page at byte {start} is incomplete")))
}

pub fn read_at(file: &File, start: u64, length: usize) -> io::Result<Bytes> {
    let mut bytes = vec![0; length];
    #[cfg(unix)]
    std::os::unix::fs::FileExt::read_exact_at(file, &mut bytes, start)?;
    #[cfg(not(unix))]
    {
        io::Seek::seek(&mut &*file, io::SeekFrom::Start(start))?;
        io::Read::read_exact(&mut &*file, &mut bytes)?;
    }
    Ok(bytes.into())
}

impl Length for Pages {
    /// The length is needed only to find the footer, which is never read through this type.
    fn len(&self) -> u64 {
        u64::MAX
    }
}

impl ChunkReader for Pages {
    type T = Reader<Bytes>;

    /// Called only for a column chunk whose pages are not listed.
    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        match &self.source {
            PageSource::Fetched(fetched) => Ok(starting_at(&fetched.lock(), start, 0)?.reader()),
            PageSource::Local { .. } => {
                Err(ParquetError::General("its offset index has gaps".into()))
            }
        }
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        let page = match &self.source {
            PageSource::Fetched(fetched) => {
                let mut fetched = fetched.lock();
                let bytes = starting_at(&fetched, start, length)?.slice(..length);
                fetched.remove(&start);
                bytes
            }
            PageSource::Local { file, bytes_read } => {
                bytes_read.add(length);
                read_at(&file.0, start, length)?
            }
        };
        // A sealed file lists its pages, so each is asked for whole.
        if self.is_sealed && !checksum::has_sound_header(&page) {
            return Err(ParquetError::General(damaged("a page").message().into_owned()));
        }
        Ok(page)
    }
}
