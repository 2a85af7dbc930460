//! The index file that holds a bucket's deletion vectors (`DeletionFileWriter`).
//!
//! After a version byte, each vector is its size, its payload and a checksum. The payload's first
//! bytes tell whether its bitmap has 32 or 64 bits.

use bytes::{Buf, BufMut, Bytes};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use roaring::{RoaringBitmap, RoaringTreemap};

use crate::format::FAILS_CHECKSUM;
use crate::format::manifest::DeletionRange;

const VERSION: u8 = 1;
const MAGIC_32: [u8; 4] = 1_581_511_376_u32.to_be_bytes();
const MAGIC_64: [u8; 4] = 1_681_511_377_u32.to_le_bytes();
/// The size before a payload and the checksum after it.
const FRAME: u64 = 8;

/// The positions marked by the vector that an index manifest places at `offset` and `length`.
pub async fn read(
    store: &dyn ObjectStore,
    path: &Path,
    offset: u64,
    length: u64,
) -> Result<RoaringBitmap> {
    let damaged = |problem: String| {
        exec_datafusion_err!("cannot read a deletion vector in {path}: {problem}")
    };
    // The length of a 64-bit vector already counts its frame; a store clips a range to the file.
    let range = offset..offset.saturating_add(length).saturating_add(FRAME);
    let bytes = store.get_range(path, range).await.map_err(|error| match error {
        // Callers tell an outage of the store by its type.
        object_store::Error::Generic { .. } => {
            DataFusionError::from(error).context(format!("cannot read {path}"))
        }
        error => damaged(error.to_string()),
    })?;
    decode(&bytes).map_err(damaged)
}

fn decode(mut bytes: &[u8]) -> Result<RoaringBitmap, String> {
    let cut_short = || "the file is cut short".to_string();
    let size = bytes.try_get_u32().map_err(|_| cut_short())?;
    let (payload, mut rest) = bytes.split_at_checked(size as usize).ok_or_else(cut_short)?;
    if rest.try_get_u32().map_err(|_| cut_short())? != crc32fast::hash(payload) {
        return Err(format!("it {FAILS_CHECKSUM}"));
    }
    match payload.split_first_chunk() {
        Some((&MAGIC_32, bitmap)) => {
            RoaringBitmap::deserialize_from(bitmap).map_err(|error| error.to_string())
        }
        Some((&MAGIC_64, bitmaps)) => {
            let wide =
                RoaringTreemap::deserialize_from(bitmaps).map_err(|error| error.to_string())?;
            if wide.max().is_some_and(|last| last > u32::MAX.into()) {
                return Err("it marks a row beyond 2^32, the most that a file may hold".to_string());
            }
            Ok(wide.bitmaps().next().map(|(_, low)| low.clone()).unwrap_or_default())
        }
        _ => Err("it has an unknown format".to_string()),
    }
}

/// An index file with a vector for each named data file, and where each one lies in it.
pub fn encode(vectors: &[(String, RoaringBitmap)], is_wide: bool) -> (Bytes, Vec<DeletionRange>) {
    let mut file = vec![VERSION];
    let mut ranges = Vec::with_capacity(vectors.len());
    for (data_file, positions) in vectors {
        let mut positions = positions.clone();
        positions.optimize();
        let cardinality = Some(positions.len() as i64);
        let mut payload = if is_wide { MAGIC_64 } else { MAGIC_32 }.to_vec();
        let written = match is_wide {
            true => RoaringTreemap::from_bitmaps([(0, positions)]).serialize_into(&mut payload),
            false => positions.serialize_into(&mut payload),
        };
        written.expect("writing to a Vec cannot fail");
        ranges.push(DeletionRange {
            data_file: data_file.clone(),
            offset: file.len() as i32,
            length: payload.len() as i32 + if is_wide { FRAME as i32 } else { 0 },
            cardinality,
        });
        file.put_u32(payload.len() as u32);
        file.put_slice(&payload);
        file.put_u32(crc32fast::hash(&payload));
    }
    (file.into(), ranges)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Row 1 deleted, as Java writes it.
    const JAVA: &str = "01000000165e43f2d03a3000000100000000000000100000000100fa2b5192";

    #[test]
    fn a_vector_has_javas_bytes() {
        let (file, ranges) = encode(&[("a".to_string(), RoaringBitmap::from([1]))], false);
        assert_eq!(
            (hex::encode(&file).as_str(), ranges[0].offset, ranges[0].length),
            (JAVA, 1, 22)
        );
        assert_eq!(decode(&file[1..]), Ok(RoaringBitmap::from([1])));
    }

    #[test]
    fn a_64_bit_vector_has_javas_bytes() {
        let bitmap = "3a3000000100000000000000100000000100";
        let payload =
            hex::decode(format!("d1d33964 0100000000000000 00000000 {bitmap}").replace(' ', ""))
                .unwrap();
        let framed = [
            &(payload.len() as u32).to_be_bytes()[..],
            &payload,
            &crc32fast::hash(&payload).to_be_bytes(),
        ];
        assert_eq!(decode(&framed.concat()), Ok(RoaringBitmap::from([1])));
        let (file, ranges) = encode(&[("a".to_string(), RoaringBitmap::from([1]))], true);
        assert_eq!((&file[1..], ranges[0].length as usize), (&framed.concat()[..], file.len() - 1));
    }

    #[test]
    fn any_cut_or_flipped_byte_is_an_error() {
        let vector = hex::decode(&JAVA[2..]).unwrap();
        for at in 0..vector.len() {
            let mut flipped = vector.clone();
            flipped[at] ^= 1;
            assert!(decode(&vector[..at]).is_err() && decode(&flipped).is_err(), "byte {at}");
        }
    }
}
