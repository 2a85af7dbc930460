//! The file that says which rows of older data files have a key of one newer file.
//!
//! That is a fact about files that never change, so it cannot go stale. The newer file lists it
//! among its `_EXTRA_FILES`, which other engines keep and delete with that file, and never open.
//!
//! It holds a version byte, and then for each older file its name and a Roaring bitmap of
//! positions, each after a 32-bit big-endian length. Its own name has a checksum of that, and a
//! digest of the older files' names, by which a plan can tell that it leaves none out.

use bytes::{Buf, BufMut, Bytes};
use datafusion::common::{Result, exec_err};
use itertools::Itertools;
use roaring::RoaringBitmap;
use twox_hash::XxHash64;
use uuid::Uuid;

use super::checksum::{check_against_name, name_suffix};
use super::{damaged, undecodable};
use crate::format::manifest::DataFileMeta;

const PREFIX: &str = "mask-";
const VERSION: u8 = 1;

pub struct MaskFile(Vec<(Bytes, Bytes)>);

impl MaskFile {
    pub fn name_of(file: &DataFileMeta) -> Option<&String> {
        file.extra_files.iter().find(|name| name.starts_with(PREFIX))
    }

    /// Whether `file` has a mask file that was made for just these older files.
    pub fn covers<'a>(file: &DataFileMeta, older: impl Iterator<Item = &'a str>) -> bool {
        Self::name_of(file).is_some_and(|name| name.starts_with(&name_start(older)))
    }

    /// Returns the file's name and its bytes.
    pub fn encode(masks: &[(&str, RoaringBitmap)], id: Uuid) -> Result<(String, Bytes)> {
        let mut bytes = vec![VERSION];
        for (name, rows) in masks {
            bytes.put_u32(name.len() as u32);
            bytes.put_slice(name.as_bytes());
            bytes.put_u32(rows.serialized_size() as u32);
            rows.serialize_into(&mut bytes)?;
        }
        let start = name_start(masks.iter().map(|(name, _)| *name));
        Ok((format!("{start}{id}{}", name_suffix(&bytes)), bytes.into()))
    }

    pub fn decode(name: &str, mut bytes: Bytes) -> Result<Self> {
        check_against_name(name, &bytes)?;
        if bytes.try_get_u8() != Ok(VERSION) {
            return exec_err!("its version is unknown");
        }
        let mut masks = Vec::new();
        while !bytes.is_empty() {
            masks.push((take_part(&mut bytes)?, take_part(&mut bytes)?));
        }
        Ok(Self(masks))
    }

    /// `None` if it says nothing of that data file.
    pub fn rows_of(&self, older: &str) -> Result<Option<RoaringBitmap>> {
        let found = self.0.iter().find(|(name, _)| name == older.as_bytes());
        found
            .map(|(_, rows)| RoaringBitmap::deserialize_from(&rows[..]).map_err(undecodable))
            .transpose()
    }

    pub fn memory_size(&self) -> usize {
        self.0.iter().map(|(name, rows)| size_of::<[Bytes; 2]>() + name.len() + rows.len()).sum()
    }
}

fn name_start<'a>(older: impl Iterator<Item = &'a str>) -> String {
    format!("{PREFIX}{:016x}-", XxHash64::oneshot(0, older.sorted().join("/").as_bytes()))
}

fn take_part(bytes: &mut Bytes) -> Result<Bytes> {
    match bytes.try_get_u32() {
        Ok(length) if length as usize <= bytes.len() => Ok(bytes.split_to(length as usize)),
        _ => Err(damaged("it")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_damaged_byte_and_every_cut_is_noticed() {
        let masks = [("b", RoaringBitmap::from([1, 70_000])), ("a", RoaringBitmap::new())];
        let (name, bytes) = MaskFile::encode(&masks, Uuid::nil()).unwrap();
        assert!(name.starts_with(&name_start(["a", "b"].into_iter())));
        assert!(!name.starts_with(&name_start(["a"].into_iter())));
        let file = MaskFile::decode(&name, bytes.clone()).unwrap();
        let found = ["a", "b", "c"].map(|older| file.rows_of(older).unwrap());
        assert_eq!(found, [Some(masks[1].1.clone()), Some(masks[0].1.clone()), None]);
        for at in 0..bytes.len() {
            let mut changed = bytes.to_vec();
            changed[at] ^= 1;
            assert!(MaskFile::decode(&name, changed.into()).is_err());
            assert!(MaskFile::decode(&name, bytes.slice(..at)).is_err());
        }
    }
}
