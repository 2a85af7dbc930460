//! Reads chosen rows of one data file, through the schema that it was written with.
//!
//! A column is found by its field id in that schema, then by that name in the file, and is cast
//! to its current type. Keys are read from the table's own columns, so `_KEY_` copies need not
//! exist. Every error names the file.
//!
//! Say rows 100 to 200 of a Parquet file are wanted, where `v > 0`.
//!
//! 1. [`footer`] loads the metadata, and [`columns`] finds `v` in it.
//! 2. [`zones`] tests the [`predicate`] on the bounds of the row groups, and then on those in the
//!    [`page_index`] of each that is left. That narrows the [`selection`].
//! 3. [`parquet`] has [`pages`] fetch what is left, and picks a decoder. [`flat`] is our own, for
//!    numbers, times and strings. [`general`] is the Arrow reader, for any other type and for a
//!    file without a page index.
//! 4. [`FileReader`] casts each batch to the current types.
//!
//! An ORC or Avro file is instead read from its start, by [`sequential`]. A BLOB column has
//! files of its own, which [`blob`] reads.

mod blob;
mod columns;
mod compress;
mod errors;
mod filter;
mod flat;
mod footer;
mod general;
mod int96;
mod page_index;
mod pages;
mod panics;
mod parquet;
mod predicate;
mod selection;
mod sequential;
mod tails;
mod zones;

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, exec_err, not_impl_err};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_plan::metrics::Count;
use itertools::Itertools;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};

use self::blob::BlobReader;
pub(super) use self::errors::in_column;
use self::errors::unreadable;
pub use self::filter::filter_columns;
use self::footer::Footer;
pub use self::footer::forget_footer;
use self::panics::without_panic;
use self::parquet::ParquetReader;
pub use self::predicate::{Bounds, Predicate};
pub use self::selection::Selection;
use self::sequential::SequentialReader;
pub use self::zones::{Grain, Zones, prune_rows, select_rows};
use crate::cache::Cache;
use crate::format::cast::{conform, conform_exactly, evolve};
use crate::format::schema::TableSchema;
use crate::format::schema_change::{forbids_more, has_forbidden_null, stored_null};
use crate::format::types::{DataField, TypeKind};

/// How many times its stored size a row of an ORC or Avro file is taken to have.
const USUAL_COMPRESSION: usize = 8;

/// Where files are read from.
#[derive(Clone)]
pub struct FileAccess {
    pub store: Arc<dyn ObjectStore>,
    pub url: ObjectStoreUrl,
    pub cache: Arc<Cache>,
    pub bytes_read: Count,
    /// Whether one more request takes longer than fetching a few hundred kilobytes more.
    pub is_remote: bool,
}

/// What one reader may hold.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub batch_rows: usize,
    pub bytes: usize,
    /// Whether to start with small fetches, because only the first rows may be wanted.
    pub may_stop_early: bool,
}

/// A data file as its manifest entry describes it.
#[derive(Clone, Debug)]
pub struct DataFile {
    pub path: Path,
    pub size: u64,
    pub rows: usize,
    pub schema: Arc<TableSchema>,
    #[cfg_attr(not(feature = "orc"), expect(dead_code))]
    pub zone_clues: ZoneClues,
    pub place: FilePlace,
}

/// What is unusual about where a file lies. Only other engines write such files.
#[derive(Clone, Debug, Default)]
pub struct FilePlace {
    /// Its store, if that is not the table's.
    pub store: Option<(Arc<dyn ObjectStore>, ObjectStoreUrl)>,
    /// The position of its first row among the rows of its group.
    pub first_row: usize,
}

/// What a table knows of the time zone in which an ORC file was written.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ZoneClues {
    /// The zone that the table's options name.
    pub declared: Option<String>,
    /// The manifest's bounds of each TIMESTAMP_LTZ column, in milliseconds.
    pub bounds: Vec<(String, [i64; 2])>,
}

impl DataFile {
    /// Whether reading can start at any row.
    pub fn is_parquet(&self) -> bool {
        self.path.extension() == Some("parquet")
    }

    pub fn stored_row_bytes(&self) -> usize {
        self.size as usize / self.rows.max(1)
    }

    /// Guesses the decoded size of a row, for ORC and Avro, which do not record it.
    fn likely_row_bytes(&self) -> usize {
        self.stored_row_bytes().saturating_mul(USUAL_COMPRESSION).max(1)
    }

    /// `with_bounds` also loads what [`OpenFile::zones`] needs.
    pub async fn open(&self, storage: &FileAccess, with_bounds: bool) -> Result<OpenFile> {
        let mut storage = storage.clone();
        if let Some((store, url)) = self.place.store.clone() {
            storage = FileAccess { store, url, is_remote: true, ..storage };
        }
        let footer = match self.is_parquet() {
            true => Footer::load(&storage, self, with_bounds).await.map(Some),
            false => self.check_stored_size(&storage).await.map(|()| None),
        };
        let footer = footer.map_err(|error| unreadable(&self.path, error))?;
        Ok(OpenFile { file: self.clone(), storage, footer })
    }

    /// The field as it was when the file was written. System columns never change.
    fn stored<'a>(&'a self, field: &'a DataField) -> &'a DataField {
        self.schema.field_by_id(field.id).unwrap_or(field)
    }

    async fn check_stored_size(&self, storage: &FileAccess) -> Result<()> {
        self.check_size(storage.store.head(&self.path).await?.size)
    }

    fn check_size(&self, size: u64) -> Result<()> {
        if size != self.size {
            return exec_err!("it has {size} bytes, but the manifest says {}", self.size);
        }
        Ok(())
    }

    fn check_rows(&self, rows: usize) -> Result<()> {
        if rows != self.rows {
            return exec_err!("it has {rows} rows, but the manifest says {}", self.rows);
        }
        Ok(())
    }
}

/// A data file whose size has been checked, with its footer if it is Parquet.
pub struct OpenFile {
    file: DataFile,
    storage: FileAccess,
    footer: Option<Arc<Footer>>,
}

impl OpenFile {
    /// The rows of each row group, if the file has any.
    pub fn row_groups(&self) -> Option<&[Range<usize>]> {
        self.footer.as_ref().map(|footer| footer.row_groups.as_slice())
    }

    /// Whether it is Parquet whose columns have their field ids, which old writers left out.
    pub fn has_field_ids(&self) -> bool {
        self.footer.as_ref().is_some_and(|footer| {
            let columns = footer.arrow.parquet_schema().root_schema().get_fields();
            columns.iter().all(|column| column.get_basic_info().has_id())
        })
    }

    /// Estimates the decoded bytes of these fields in a row, where its rows are largest. A row
    /// group that fits into `batch_bytes` as a whole is judged by its average.
    pub fn row_bytes(&self, fields: &[DataField], batch_bytes: usize) -> usize {
        let Some(footer) = &self.footer else { return self.file.likely_row_bytes() };
        let root = |field| footer.root(&self.file, self.file.stored(field)).ok().flatten();
        let leaves = footer.leaves(&fields.iter().filter_map(root).sorted().collect_vec());
        let of_row_group = |row_group| {
            let is_large = footer.decoded_bytes(row_group, &leaves) > batch_bytes;
            let index = is_large.then(|| footer.indexed(row_group).ok()).flatten();
            footer.row_bytes(row_group, &leaves, index)
        };
        (0..footer.row_groups.len()).map(of_row_group).max().unwrap_or(0)
    }

    /// The bounds of a column in its current type, in zones that cover `rows`.
    pub fn zones(&self, field: &DataField, rows: &Range<usize>, grain: Grain) -> Option<Zones> {
        let stored = self.file.stored(field);
        let footer = self.footer.as_ref().filter(|_| !stored.data_type.kind.is_nested())?;
        let zones = Zones::of(footer, stored, rows, grain)?;
        Some(Zones { bounds: zones.bounds.evolved(&stored.data_type, &field.data_type)?, ..zones })
    }

    /// Reads `fields`, of which there is at least one. One that the file lacks is NULL.
    pub async fn read(
        &self,
        fields: Vec<DataField>,
        selection: Selection,
        budget: Budget,
    ) -> Result<FileReader> {
        let stored = fields.iter().map(|field| self.file.stored(field).clone()).collect_vec();
        let path = self.file.path.clone();
        let decoder = self.decoder(&stored, selection, budget).await;
        let decoder = decoder.map_err(|error| unreadable(&path, error))?;
        Ok(FileReader { decoder, path, stored, fields })
    }

    async fn decoder(
        &self,
        stored: &[DataField],
        selection: Selection,
        budget: Budget,
    ) -> Result<FormatReader> {
        let Self { file, storage, footer } = self;
        match stored.iter().find(|field| field.data_type.kind == TypeKind::Blob) {
            Some(_) if file.path.extension() == Some("blob") => {
                return BlobReader::open(storage, file, selection, budget)
                    .await
                    .map(FormatReader::Blob);
            }
            Some(field) => {
                return not_impl_err!(
                    "its column {} only points to BLOBs elsewhere, which is not supported",
                    field.name
                );
            }
            None => {}
        }
        let Some(footer) = footer.clone() else {
            let rows = budget.batch_rows.min(budget.bytes / 2 / file.likely_row_bytes()).max(1);
            let reader = SequentialReader::open(storage, file, stored, selection, rows);
            return Ok(FormatReader::Sequential(reader.await?));
        };
        let roots: Vec<_> = stored.iter().map(|field| footer.root(file, field)).try_collect()?;
        let (storage, path) = (storage.clone(), file.path.clone());
        let reader = ParquetReader::new(storage, path, footer, &roots, selection, budget);
        Ok(FormatReader::Parquet(Box::new(reader)))
    }
}

enum FormatReader {
    Parquet(Box<ParquetReader>),
    Sequential(SequentialReader),
    Blob(BlobReader),
}

pub struct FileReader {
    decoder: FormatReader,
    path: Path,
    stored: Vec<DataField>,
    fields: Vec<DataField>,
}

impl FileReader {
    /// The next selected rows, which may be none. `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Vec<ArrayRef>>> {
        let columns = match &mut self.decoder {
            FormatReader::Parquet(reader) => reader.next().await,
            FormatReader::Sequential(reader) => reader.next().await,
            FormatReader::Blob(reader) => reader.next().await,
        };
        let columns = columns.and_then(|columns| columns.map(|c| self.evolve(&c)).transpose());
        columns.map_err(|error| unreadable(&self.path, error))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// An estimate of the bytes that the reader holds between batches.
    pub fn memory_size(&self) -> usize {
        match &self.decoder {
            FormatReader::Parquet(reader) => reader.memory_size(),
            FormatReader::Sequential(_) | FormatReader::Blob(_) => 0,
        }
    }

    fn evolve(&self, columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let column = |(column, stored, field): (&ArrayRef, &DataField, &DataField)| {
            let (old, new) = (&stored.data_type, &field.data_type);
            // Another type may hold a time that the stored one cannot.
            let conform = if old.kind == new.kind { conform } else { conform_exactly };
            // The library that puts shredded variants together panics on a damaged one.
            let column = without_panic(|| conform(column, old))
                .map_err(|error| in_column(&field.name, error))?;
            evolve(&column, old, new).map_err(|error| match has_forbidden_null(&column, old, new) {
                Ok(true) if forbids_more(old, new) => stored_null(&field.name),
                _ => in_column(&field.name, error),
            })
        };
        itertools::izip!(columns, &self.stored, &self.fields).map(column).collect()
    }
}
