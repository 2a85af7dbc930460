//! The index file of a dynamic bucket: the hash of each of its keys (`HashIndexFile`).

use bytes::Bytes;
use datafusion::common::{Result, exec_err};

/// The error does not name the file: the caller adds that.
pub fn decode(bytes: &[u8]) -> Result<Vec<i32>> {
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
        assert_eq!(decode(&bytes).unwrap(), [258, -2]);
        assert!(decode(&bytes[..7]).is_err());
    }
}
