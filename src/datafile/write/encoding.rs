//! Chooses how each column of a file is encoded.
//!
//! Integers, floats, times and strings under zstd go through our own page encoder, which works on
//! whole pages of [`PAGE_ROWS`] values, and encodes a key once for both of its columns. Everything
//! else goes through the Arrow writer.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::parquet::basic::{Compression as Codec, Encoding, ZstdLevel};
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use datafusion::parquet::schema::types::ColumnPath;
use itertools::Itertools;

use super::column::FileColumn;
use super::int96;
use super::pages::{DICTIONARY_BYTES, KEY_PAGE_ROWS, PAGE_ROWS, PageEncoder, PageOptions};
use crate::datafile::packed_key;
use crate::format::options::{Compression, FileOptions};
use crate::format::schema::KEY_PREFIX;
use crate::format::types::DataField;

/// A column gets a dictionary only if a sample of this many rows says that its values would fit
/// one.
const SAMPLE_ROWS: usize = 4096;

#[derive(Clone, Copy)]
pub enum ColumnEncoding {
    Arrow,
    /// Through the Arrow writer, with stand-ins for its finest timestamps.
    Int96,
    Pages(PageOptions),
    /// A `_KEY_` column, which stores the pages of the table column at this position once more.
    CopyOf(usize),
}

/// The encoding of each field, and the properties for those that go through the Arrow writer.
pub fn choose(
    fields: &[DataField],
    keys: &[DataField],
    sample: &[&FileColumn],
    options: &FileOptions,
    compression: Compression,
) -> Result<(WriterProperties, Vec<ColumnEncoding>)> {
    let version =
        if options.parquet_v2 { WriterVersion::PARQUET_2_0 } else { WriterVersion::PARQUET_1_0 };
    let page_bytes = options.page_size as usize;
    let mut properties = WriterProperties::builder()
        .set_writer_version(version)
        .set_compression(codec(compression)?)
        .set_data_page_size_limit(page_bytes)
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        .set_dictionary_enabled(options.dictionary);
    let mut encodings = Vec::new();
    for (field, column) in fields.iter().zip(sample) {
        let path = ColumnPath::new(vec![field.name.clone()]);
        let dictionary =
            options.dictionary && (field.data_type.kind.is_nested() || dictionary_pays(column)?);
        properties = properties.set_column_dictionary_enabled(path.clone(), dictionary);
        let arrow = Arc::new(field.to_arrow());
        encodings.push(match compression {
            _ if !options.parquet_v2 && int96::stand_in(&arrow) != arrow => ColumnEncoding::Int96,
            _ if packed_key::is_copy(field) => {
                properties = properties
                    .set_column_encoding(path.clone(), Encoding::DELTA_BINARY_PACKED)
                    .set_column_compression(path.clone(), Codec::UNCOMPRESSED)
                    .set_column_statistics_enabled(path, EnabledStatistics::None);
                ColumnEncoding::Arrow
            }
            Compression::Zstd(zstd_level)
                if !options.parquet_v2 && PageEncoder::can_encode(&field.data_type.to_arrow()) =>
            {
                let copied = field.name.strip_prefix(KEY_PREFIX);
                match fields.iter().position(|key| Some(key.name.as_str()) == copied) {
                    Some(original) => ColumnEncoding::CopyOf(original),
                    None => ColumnEncoding::Pages(PageOptions {
                        nullable: field.data_type.nullable,
                        dictionary,
                        page_bytes,
                        page_rows: if keys.contains(field) { KEY_PAGE_ROWS } else { PAGE_ROWS },
                        zstd_level,
                    }),
                }
            }
            _ => ColumnEncoding::Arrow,
        });
    }
    Ok((properties.build(), encodings))
}

/// Whether the column's values would fit a dictionary. Among `n` rows drawn from `d` values,
/// about `n² / 2d` repeat an earlier one.
fn dictionary_pays(column: &FileColumn) -> Result<bool> {
    let sample = column.slice(0, column.rows().min(SAMPLE_ROWS)).to_array()?;
    let mut hashes = vec![0; sample.len()];
    create_hashes([&sample], &RandomState::default(), &mut hashes)?;
    let repeats = sample.len() - hashes.iter().unique().count();
    Ok(repeats > 0
        && sample.len().pow(2) / (2 * repeats) * column.bytes_per_row() <= DICTIONARY_BYTES * 5 / 4)
}

fn codec(compression: Compression) -> Result<Codec> {
    Ok(match compression {
        Compression::None => Codec::UNCOMPRESSED,
        Compression::Snappy => Codec::SNAPPY,
        Compression::Gzip => Codec::GZIP(Default::default()),
        Compression::Lz4 => Codec::LZ4,
        Compression::Zstd(level) => Codec::ZSTD(ZstdLevel::try_new(level)?),
    })
}
