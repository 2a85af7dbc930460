//! Holds the codec to the `apache-avro` crate, an independent implementation.

use apache_avro::types::Value;
use apache_avro::{Reader, Schema, Writer};
use rand::prelude::*;

use super::*;
use crate::format::binary_row::BinaryRow;

/// An index manifest of an imagined later release: other order, no newer fields, one of its own.
fn foreign_index_manifest() -> Vec<u8> {
    let schema = Schema::parse_str(
        r#"["null", {"type": "record", "name": "other", "fields": [
            {"name": "_KIND", "type": "int"}, {"name": "_VERSION", "type": "int"},
            {"name": "_FUTURE", "type": ["null", {"type": "map", "values": "double"}]},
            {"name": "_PARTITION", "type": "bytes"}, {"name": "_BUCKET", "type": "int"},
            {"name": "_INDEX_TYPE", "type": "string"}, {"name": "_FILE_NAME", "type": "string"},
            {"name": "_FILE_SIZE", "type": "long"}, {"name": "_ROW_COUNT", "type": "long"}]}]"#,
    )
    .unwrap();
    let fields = [
        ("_KIND", Value::Int(0)),
        ("_VERSION", Value::Int(1)),
        ("_FUTURE", future_value()),
        ("_PARTITION", Value::Bytes(vec![0; 12])),
        ("_BUCKET", Value::Int(-2)),
        ("_INDEX_TYPE", "btree".into()),
        ("_FILE_NAME", "index-a".into()),
        ("_FILE_SIZE", Value::Long(i64::MAX)),
        ("_ROW_COUNT", Value::Long(i64::MIN)),
    ];
    let record = Value::Record(fields.map(|(name, value)| (name.to_owned(), value)).into());
    let mut writer = Writer::new(&schema, Vec::new()).unwrap();
    writer.append_value(Value::Union(1, Box::new(record))).unwrap();
    writer.into_inner().unwrap()
}

fn future_value() -> Value {
    Value::Union(1, Box::new(Value::Map([("pi".to_owned(), Value::Double(3.25))].into())))
}

fn values_of(file: &[u8], name: &str) -> Vec<Value> {
    let records = Reader::new(file).unwrap().map(|record| match record.unwrap() {
        Value::Record(fields) => fields.into_iter().find(|field| field.0 == name).unwrap().1,
        other => panic!("{other:?} is no record"),
    });
    records.collect()
}

#[test]
fn fields_are_found_by_name() {
    let entries = decode_index_manifest(&foreign_index_manifest()).unwrap();
    let [IndexManifestEntry { id, file, .. }] = &entries[..] else { panic!("{entries:?}") };
    assert_eq!((&id.partition, id.bucket), (&BinaryRow::empty(), -2));
    assert_eq!((&*file.index_type, file.file_size, file.row_count), ("btree", i64::MAX, i64::MIN));
}

#[test]
fn an_unknown_field_survives_a_rewrite_beside_entries_without_it() {
    let mut entries = decode_index_manifest(&foreign_index_manifest()).unwrap();
    entries.push(entries[0].clone());
    entries[1].file.unknown.clear();
    let rewritten = encode_index_manifest(&entries).unwrap();
    let null = Value::Union(0, Box::new(Value::Null));
    assert_eq!(values_of(&rewritten, "_FUTURE"), [future_value(), null]);
    assert_eq!(values_of(&rewritten, "_ROW_COUNT")[0], Value::Long(i64::MIN));
    assert_eq!(decode_index_manifest(&rewritten).unwrap(), entries);
}

#[test]
fn a_file_cut_anywhere_is_an_error() {
    let entries = decode_index_manifest(&foreign_index_manifest()).unwrap();
    let whole = encode_index_manifest(&entries).unwrap();
    for length in 0..whole.len() {
        assert!(decode_index_manifest(&whole[..length]).is_err(), "cut at {length}");
    }
}

#[test]
fn a_changed_byte_never_panics_or_changes_the_count() {
    let whole = foreign_index_manifest();
    for position in 0..whole.len() {
        let mut damaged = whole.clone();
        damaged[position] ^= 0xff;
        assert!(decode_index_manifest(&damaged).map_or(true, |entries| entries.len() == 1));
    }
}

/// The library reads what we write, and we read what it writes of that, in its own blocks.
#[test]
fn random_entries_survive_a_rewrite_by_the_library() {
    for seed in 0..12 {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut entries = decode_index_manifest(&foreign_index_manifest()).unwrap();
        entries.resize(random.random_range(1..1500), entries[0].clone());
        for IndexManifestEntry { id, file, .. } in &mut entries {
            let mut number = || random.random::<i64>() >> random.random_range(0..64);
            (id.bucket, file.file_size, file.row_count) = (number() as i32, number(), number());
            file.file_name = "é".repeat(number() as usize % 100);
            file.external_path = (number() % 2 == 0).then(|| number().to_string());
        }
        let ours = encode_index_manifest(&entries).unwrap();
        let sizes = entries.iter().map(|entry| Value::Long(entry.file.file_size));
        assert!(sizes.eq(values_of(&ours, "_FILE_SIZE")), "seed {seed}");
        let reader = Reader::new(&ours[..]).unwrap();
        let schema = reader.writer_schema().clone();
        let mut writer = Writer::new(&schema, Vec::new()).unwrap();
        reader.for_each(|record| _ = writer.append_value(record.unwrap()).unwrap());
        assert_eq!(
            decode_index_manifest(&writer.into_inner().unwrap()).unwrap(),
            entries,
            "seed {seed}"
        );
    }
}

#[test]
fn a_fenced_list_is_not_avro_to_others() {
    let fenced = encode_list(&[], true).unwrap();
    assert!(Reader::new(&fenced[..]).is_err());
    assert_eq!(decode_list(&fenced).unwrap(), []);
}

#[test]
fn no_flipped_bit_changes_what_our_file_says() {
    let entries = decode_index_manifest(&foreign_index_manifest()).unwrap();
    let whole = encode_index_manifest(&entries).unwrap();
    for bit in 0..8 * whole.len() {
        let mut damaged = whole.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(decode_index_manifest(&damaged).map_or(true, |read| read == entries), "bit {bit}");
    }
}

#[test]
fn a_schema_with_a_field_twice_is_refused() {
    let field = serde_json::json!({"name": "a", "type": "int"});
    let schema = serde_json::json!({"type": "record", "fields": [field, field]});
    let error = shape::AvroShape::parse(&schema).unwrap_err();
    assert!(error.to_string().contains("the field a twice"), "{error}");
}
