//! Spells options as Java reads them. We accept more than it does, such as a space after a comma
//! or `SUM` for `sum`, and a table that stored those could not be opened there.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::config::Compression;
use super::honoured::SEQUENCE_GROUP;
use super::keys::{self, Known};
use super::value::{ByteSize, NameList, Value, single_spaced};

type GivenOptions = BTreeMap<String, String>;

pub fn respelt(options: &GivenOptions) -> GivenOptions {
    let respell = |(key, value): (&String, &String)| {
        Some((respelt_key(key), respelt_value(options, key, value)?))
    };
    options.iter().filter_map(respell).collect()
}

pub fn respelt_key(key: &str) -> String {
    match keys::name_in(SEQUENCE_GROUP.0.key, key) {
        Some(names) => keys::with_name(SEQUENCE_GROUP.0.key, &NameList::spell(names)),
        None => key.to_owned(),
    }
}

/// What to store for `value` in a table with `options`. `None` stands for a blank that asks for
/// nothing, which Java would try to parse. A value that we do not understand stays as it is.
pub fn respelt_value(options: &GivenOptions, key: &str, value: &str) -> Option<String> {
    Some(match keys::look_up(key) {
        Some(Known::Honoured(spec)) if spec.may_be_blank && value.trim().is_empty() => return None,
        Some(Known::Honoured(spec)) if (spec.accepts)(value) => {
            as_the_format_reads_it(options, key, value).unwrap_or_else(|| (spec.spell)(value))
        }
        Some(Known::Lacking(lack)) if lack.complaint(key, value).is_none() => {
            match value.trim().to_lowercase().as_str() {
                "" => return None,
                "none" | "disabled" => lack.unless[0].to_owned(),
                word => word.to_owned(),
            }
        }
        Some(Known::Stored(kind)) if keys::stored_complaint(kind, key, value).is_none() => {
            match kind {
                "text" => value.to_owned(),
                "size" | "duration" => single_spaced(value),
                _ => value.trim().to_lowercase(),
            }
        }
        _ => value.to_owned(),
    })
}

/// Java hands some options to the library of the file format, which has its own spellings.
fn as_the_format_reads_it(options: &GivenOptions, key: &str, value: &str) -> Option<String> {
    let format = options.get("file.format").map_or("parquet", String::as_str);
    let format = match key {
        "parquet.block.size" | "parquet.page.size" => {
            return Some(ByteSize::parse(value)?.0.min(i32::MAX as u64).to_string());
        }
        "parquet.compression" => "parquet",
        // With a format for each level, one codec name serves several formats, so it is kept as the
        // user spelt it.
        "file.compression" | "file.compression.per.level" | "changelog-file.compression"
            if options.contains_key("file.format.per.level") =>
        {
            return Some(value.trim().to_owned());
        }
        "changelog-file.compression" => {
            options.get("changelog-file.format").map_or(format, String::as_str)
        }
        "file.compression" => format,
        "file.compression.per.level" => {
            let codecs = BTreeMap::<i32, Compression>::parse(value)?.into_iter();
            let pair = |(level, codec)| format!("{level}:{}", codec_name(codec, format));
            return Some(codecs.map(pair).join(","));
        }
        _ => return None,
    };
    Some(codec_name(Compression::parse(value)?, format))
}

fn codec_name(codec: Compression, format: &str) -> String {
    match (codec, format.trim().to_lowercase().as_str()) {
        (Compression::None, "parquet") => "uncompressed".to_owned(),
        (Compression::None, "avro") => "null".to_owned(),
        (Compression::Gzip, "avro") => "deflate".to_owned(),
        (Compression::Gzip, "orc") => "zlib".to_owned(),
        _ => codec.to_string(),
    }
}
