//! Manifests, manifest lists and index manifests.

use apache_avro::{Reader, Writer};
use itertools::Itertools;

use crate::format::manifest_file::*;

/// What is decoded must come back the same from a rewrite, as a commit makes them.
pub fn parse(input: &[u8]) {
    macro_rules! round_trip {
        ($decode:ident, $encode:expr) => {
            if let Ok(records) = $decode(input)
                && let Ok(bytes) = $encode(&records)
            {
                assert_eq!($decode(&bytes).unwrap(), records);
            }
        };
    }
    round_trip!(decode_manifest, encode_manifest);
    round_trip!(decode_list, |list| encode_list(list, false));
    round_trip!(decode_index_manifest, encode_index_manifest);
}

/// One golden file of each Avro schema, without the compression and checksum that would hide a
/// change.
pub fn seeds() -> Vec<Vec<u8>> {
    let paths = glob::glob("tests/golden/**/manifest/*").unwrap();
    let files = paths.map(|path| std::fs::read(path.unwrap()).unwrap()).collect_vec();
    let readers = files.iter().filter_map(|bytes| Reader::new(&bytes[..]).ok());
    let plain = |reader: Reader<&[u8]>| {
        let schema = reader.writer_schema().clone();
        let mut writer = Writer::new(&schema, Vec::new()).unwrap();
        reader.take(2).for_each(|record| _ = writer.append_value(record.unwrap()).unwrap());
        writer.into_inner().unwrap()
    };
    readers.unique_by(|reader| reader.writer_schema().canonical_form()).map(plain).collect()
}
