//! The text of one file, a block at a time. Reading blocks the thread.

use std::fmt::Display;
use std::io::Read;

use datafusion::common::parsers::CompressionTypeVariant as Compression;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use futures::TryStreamExt;
use object_store::{GetResultPayload, ObjectStore, ObjectStoreExt};
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::sql::files::listing::File;

const BLOCK_BYTES: usize = 512 << 10;
const MAX_ROW_MB: usize = 128;

pub async fn bytes_of(
    store: &dyn ObjectStore,
    file: &File,
    compression: Option<Compression>,
) -> Result<Box<dyn Read + Send>> {
    let bytes: Box<dyn Read + Send> = match store.get(&file.meta.location).await?.payload {
        GetResultPayload::File(local, _) => Box::new(local),
        GetResultPayload::Stream(parts) => {
            Box::new(SyncIoBridge::new(StreamReader::new(parts.map_err(std::io::Error::other))))
        }
    };
    // Bytes appended since the listing are not read, as the guess of the types did not see them.
    let bytes = bytes.take(file.meta.size);
    FileCompressionType::from(compression.unwrap_or(file.compression)).convert_read(bytes)
}

/// Some of a file's text.
#[derive(Default)]
pub struct TextBlock {
    pub text: String,
    lines_before: usize,
}

impl TextBlock {
    /// An error at a byte of the text.
    pub fn fault(&self, at: usize, message: impl Display) -> DataFusionError {
        let line = self.lines_before + lines_in(&self.text.as_bytes()[..at]) + 1;
        exec_datafusion_err!("line {line} {message}")
    }
}

fn lines_in(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}

/// Decodes a file as UTF-8, and buffers the text until it makes whole rows.
pub struct TextInput {
    bytes: Box<dyn Read + Send>,
    /// What has been read and not yet taken.
    pub rest: TextBlock,
    /// Whether the file ends where `rest` does.
    pub is_whole: bool,
    /// The first bytes of a character whose others are still to be read.
    undecoded: Vec<u8>,
}

impl TextInput {
    pub fn new(bytes: Box<dyn Read + Send>) -> Result<Self> {
        let mut input =
            Self { bytes, rest: TextBlock::default(), is_whole: false, undecoded: Vec::new() };
        input.read_more()?;
        if input.rest.text.starts_with('\u{feff}') {
            input.rest.text.remove(0);
        }
        Ok(input)
    }

    pub fn read_more(&mut self) -> Result<()> {
        if self.rest.text.len() > MAX_ROW_MB << 20 {
            let message = format!("starts a row that does not end within {MAX_ROW_MB} MB");
            return Err(self.rest.fault(0, message));
        }
        // Doubling keeps the work for a long row linear, though it is parsed anew each time.
        let wanted = BLOCK_BYTES.max(self.rest.text.len());
        let mut bytes = std::mem::take(&mut self.undecoded);
        bytes.reserve(wanted);
        self.is_whole = self.bytes.by_ref().take(wanted as u64).read_to_end(&mut bytes)? < wanted;
        match str::from_utf8(&bytes) {
            Ok(text) => self.rest.text.push_str(text),
            Err(error) => {
                let (valid, rest) = bytes.split_at(error.valid_up_to());
                self.rest.text.push_str(&String::from_utf8_lossy(valid));
                if self.is_whole || error.error_len().is_some() {
                    let message = "is not UTF-8: save the file as UTF-8, in Excel as \"CSV UTF-8\"";
                    return Err(self.rest.fault(self.rest.text.len(), message));
                }
                self.undecoded = rest.to_vec();
            }
        }
        Ok(())
    }

    pub fn take(&mut self, bytes: usize) -> TextBlock {
        let text = self.rest.text.split_off(bytes);
        let lines_before = self.rest.lines_before + lines_in(self.rest.text.as_bytes());
        std::mem::replace(&mut self.rest, TextBlock { text, lines_before })
    }

    /// The next block. `whole_rows` says how many bytes of `rest` are whole rows.
    pub fn take_rows(
        &mut self,
        mut whole_rows: impl FnMut(&Self) -> Result<usize>,
    ) -> Result<Option<TextBlock>> {
        let mut needs_more = self.rest.text.len() < BLOCK_BYTES / 2;
        loop {
            if needs_more && !self.is_whole {
                self.read_more()?;
            }
            match whole_rows(self)? {
                0 if self.is_whole => return Ok(None),
                0 => needs_more = true,
                bytes => return Ok(Some(self.take(bytes))),
            }
        }
    }
}
