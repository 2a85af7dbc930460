//! The bytes of manifests, manifest lists and index manifests.
//!
//! These are Avro container files. Planning decodes every manifest that it cannot prune, so
//! records go straight from bytes into their structs rather than through a generic value tree.
//! Errors do not name the file: the caller adds that.

mod avro;
mod container;
mod records;
mod shape;

use datafusion::common::Result;

pub use self::avro::{AvroInput, AvroOutput};
use super::manifest::{IndexManifestEntry, ManifestEntry, ManifestFileMeta};
use super::schema::FENCE_MARKER;
use records::{EntryRecord, IndexRecord, ListRecord};

pub fn decode_manifest(bytes: &[u8]) -> Result<Vec<ManifestEntry>> {
    container::decode::<EntryRecord, _>(bytes)
}

pub fn encode_manifest(entries: &[ManifestEntry]) -> Result<Vec<u8>> {
    let unknown = entries.iter().flat_map(|entry| &entry.file.unknown);
    container::encode(entries.iter().map(EntryRecord::from), unknown)
}

pub fn decode_list(bytes: &[u8]) -> Result<Vec<ManifestFileMeta>> {
    let unfenced = bytes.strip_prefix(fence_line().as_bytes()).unwrap_or(bytes);
    container::decode::<ListRecord, _>(unfenced)
}

/// A fenced list starts with a line of text, so that other engines fail to read it.
pub fn encode_list(manifests: &[ManifestFileMeta], fenced: bool) -> Result<Vec<u8>> {
    let unknown = manifests.iter().flat_map(|manifest| &manifest.unknown);
    let avro = container::encode(manifests.iter().map(ListRecord::from), unknown)?;
    Ok(if fenced { [fence_line().as_bytes(), &avro].concat() } else { avro })
}

pub fn decode_index_manifest(bytes: &[u8]) -> Result<Vec<IndexManifestEntry>> {
    container::decode::<IndexRecord, _>(bytes)
}

pub fn encode_index_manifest(entries: &[IndexManifestEntry]) -> Result<Vec<u8>> {
    let unknown = entries.iter().flat_map(|entry| &entry.file.unknown);
    container::encode(entries.iter().map(IndexRecord::from), unknown)
}

fn fence_line() -> String {
    format!("{FENCE_MARKER}\n")
}

#[cfg(test)]
mod tests;
