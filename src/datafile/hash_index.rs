//! The index file of a dynamic bucket: the hash of each of its keys (`HashIndexFile`).
//!
//! The file has no room for a checksum, and other engines drop the fields that they do not know
//! from an index manifest. So the files that we write have their checksum at the end of their name.

use bytes::Bytes;
use datafusion::common::{Result, exec_err};

use super::checksum::check_against_name;

/// The error does not name the file: the caller adds that.
pub fn decode(name: &str, bytes: &[u8]) -> Result<Vec<i32>> {
    check_against_name(name, bytes)?;
    match bytes.as_chunks() {
        (hashes, []) => Ok(hashes.iter().copied().map(i32::from_be_bytes).collect()),
        _ => exec_err!("a hash index of {} bytes ends within a hash", bytes.len()),
    }
}

pub fn encode(hashes: &[i32]) -> Bytes {
    hashes.iter().flat_map(|hash| hash.to_be_bytes()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_are_big_endian_and_whole() {
        let bytes = [0, 0, 1, 2, 0xff, 0xff, 0xff, 0xfe];
        assert_eq!(encode(&[258, -2])[..], bytes);
        assert_eq!(decode("index-0", &bytes).unwrap(), [258, -2]);
        assert!(decode("index-0", &bytes[..7]).is_err());
    }
}
