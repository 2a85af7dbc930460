//! Fetches a stripe for orc-rust, and hides the parts of timestamps that orc-rust gets wrong.
//!
//! orc-rust overflows on the negative fractions that the C++ writer gives a time before 1970, and
//! panics on a zone such as `GMT+08:00`. So it is shown a stripe without a zone, whose fractions
//! are all zero. [`super::times`] puts both back.

use std::collections::HashMap;
use std::io::{self, Read};

use bytes::Bytes;
use datafusion::common::{Result, exec_datafusion_err};
use futures::FutureExt;
use futures::future::BoxFuture;
use orc_prost::Message;
use orc_rust::compression::Decompressor;
use orc_rust::proto::{StripeFooter, column_encoding, stream};
use orc_rust::reader::AsyncChunkReader;
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::schema::RootDataType;
use orc_rust::stripe::{Stripe, StripeMetadata};

use super::{StoredFile, rle};
use crate::datafile::undecodable;

/// The size of the chunks of a replaced stream, small enough to fit any file's compression block.
const CHUNK_BYTES: usize = 1024;

pub struct FetchedStripe {
    pub stripe: Stripe,
    pub zone: Option<String>,
    /// For each timestamp column, the nanoseconds of its values that are not NULL.
    pub fractions: HashMap<usize, Vec<i32>>,
}

/// `time_columns` are the indexes of the timestamps among `columns`, at any depth.
pub async fn fetch(
    file: &mut StoredFile,
    metadata: &FileMetadata,
    place: &StripeMetadata,
    columns: &RootDataType,
    time_columns: &[usize],
) -> Result<FetchedStripe> {
    let footer_range = (place.footer_offset(), place.footer_length());
    let footer = decompressed(file, metadata, footer_range).await?;
    let mut footer = StripeFooter::decode(&footer[..]).map_err(undecodable)?;
    let zone = footer.writer_timezone.take();
    let mut edits = HashMap::from([(footer_range, as_stream(metadata, footer.encode_to_vec()))]);
    let (mut fractions, mut offset) = (HashMap::new(), place.offset());
    for stream in &footer.streams {
        let (range, column) = ((offset, stream.length()), stream.column() as usize);
        offset = offset.saturating_add(stream.length());
        let is_fraction = stream.kind() == stream::Kind::Secondary && stream.length() > 0;
        if !(is_fraction && time_columns.contains(&column)) {
            continue;
        }
        let encoding = footer.columns.get(column).map(|encoding| encoding.kind());
        let is_version_2 = encoding == Some(column_encoding::Kind::DirectV2);
        let numbers = rle::decode(&decompressed(file, metadata, range).await?, is_version_2);
        let nanos: Vec<i32> = numbers
            .and_then(|numbers| numbers.into_iter().map(nanoseconds).collect())
            .ok_or_else(|| exec_datafusion_err!("the fractions of its timestamps are damaged"))?;
        edits.insert(range, as_stream(metadata, rle::zeros(nanos.len(), is_version_2)));
        fractions.insert(column, nanos);
    }
    let stripe =
        Stripe::new_async(&mut PatchedFile { file, edits }, metadata, columns, place).await;
    Ok(FetchedStripe { stripe: stripe.map_err(undecodable)?, zone, fractions })
}

/// The lowest three bits count the zeros that were cut from the number, less one.
fn nanoseconds(stored: u64) -> Option<i32> {
    let (number, zeros) = (stored as i64 >> 3, (stored & 7) as u32);
    let nanos = if zeros == 0 { number } else { number.checked_mul(10_i64.pow(zeros + 1))? };
    (nanos.unsigned_abs() < 1_000_000_000).then_some(nanos as i32)
}

async fn decompressed(
    file: &mut StoredFile,
    metadata: &FileMetadata,
    (offset, length): (u64, u64),
) -> Result<Vec<u8>> {
    let (stored, mut bytes) = (file.get_bytes(offset, length).await?, Vec::new());
    Decompressor::new(stored, metadata.compression(), Vec::new()).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Frames bytes as a stream of this file. In a compressed file, each chunk follows its length and a
/// flag that says it is stored uncompressed.
fn as_stream(metadata: &FileMetadata, bytes: Vec<u8>) -> Bytes {
    if metadata.compression().is_none() {
        return bytes.into();
    }
    let framed = |chunk: &[u8]| [&(chunk.len() << 1 | 1).to_le_bytes()[..3], chunk].concat();
    bytes.chunks(CHUNK_BYTES).flat_map(framed).collect()
}

/// The file, with other bytes for some pairs of an offset and a length.
struct PatchedFile<'a> {
    file: &'a mut StoredFile,
    edits: HashMap<(u64, u64), Bytes>,
}

impl AsyncChunkReader for PatchedFile<'_> {
    fn len(&mut self) -> BoxFuture<'_, io::Result<u64>> {
        self.file.len()
    }

    fn get_bytes(&mut self, offset: u64, length: u64) -> BoxFuture<'_, io::Result<Bytes>> {
        match self.edits.remove(&(offset, length)) {
            Some(bytes) => futures::future::ok(bytes).boxed(),
            None => self.file.get_bytes(offset, length),
        }
    }
}
