//! Reads the file, folder or glob of `FROM 'path'`.
//!
//! Say a statement is `INSERT INTO t SELECT * FROM 'in/*.csv' WHERE id > 0`.
//!
//! 1. [`purpose`] sees that the statement needs the files' own types, for its WHERE.
//! 2. [`listing`] finds `in/a.csv` and `in/b.csv`.
//! 3. [`text`] reads each to its end, for its columns and a type that holds all their values.
//!    Parquet and Arrow files state their types, and go to [`typed`] instead.
//! 4. [`layout`] matches the columns of the two files by name.
//! 5. [`load`] matches them to those of `t`, and hands a STRING column the files' own text.
//!
//! [`external`] reads the text files of a `CREATE EXTERNAL TABLE` the same way, and [`copy`] has
//! `COPY` write files that can be read back.

mod copy;
pub mod external;
mod layout;
mod listing;
mod load;
mod purpose;
mod text;
mod typed;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, internal_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::empty::EmptyExec;
use itertools::Itertools;

pub use copy::follow_name;
pub use load::{for_columns, for_values, selects_all};
pub use purpose::Purpose;

use super::statement::WithOptions;
use crate::exec::Plan;
use crate::format::types::TypeKind;
use layout::FileLayout;
use listing::FileListing;

pub async fn open(
    state: &SessionState,
    path: &str,
    options: WithOptions,
    purpose: Purpose,
) -> Result<Option<Arc<dyn TableProvider>>> {
    let prefixed = |key: String| format!("format.{}", key.trim_start_matches("format."));
    let options = options.into_iter().map(|(key, value)| (prefixed(key), value)).collect();
    let request = FileRequest { paths: vec![path.to_owned()], format: None, options, purpose };
    Ok(FileTable::open(state, request).await?.map(|table| Arc::new(table) as _))
}

fn state_of(session: &dyn Session) -> Result<&SessionState> {
    let state = session.as_any().downcast_ref();
    state.ok_or_else(|| internal_datafusion_err!("files are read in a SessionState"))
}

/// Which files a statement asks for, and how they are to be read.
#[derive(Clone, Debug)]
struct FileRequest {
    paths: Vec<String>,
    /// `None` if the format is taken from the files' names.
    format: Option<&'static str>,
    /// Each key has DataFusion's prefix, `format.`.
    options: WithOptions,
    purpose: Purpose,
}

impl FileRequest {
    fn path(&self) -> String {
        self.paths.join("', '")
    }
}

/// The files that a request found, with what opening them showed.
#[derive(Debug)]
struct MatchedFiles {
    listing: FileListing,
    layout: FileLayout,
    format: InputFormat,
}

/// What a scan needs for the files' format.
#[derive(Debug)]
enum InputFormat {
    Text(Arc<text::TextSettings>),
    Typed(typed::Footers),
}

/// A column that a scan of the files yields.
#[derive(Clone, Debug)]
struct InputColumn {
    field: Field,
    /// Its place in the [`FileLayout`].
    place: usize,
    /// What the values of a text file are read as. It is `None` if all are NULL.
    kind: Option<TypeKind>,
    /// Whether `kind` is that of a table's column, whose writer will parse the text.
    is_declared: bool,
}

impl MatchedFiles {
    async fn open(
        state: &SessionState,
        request: &FileRequest,
        listing: FileListing,
    ) -> Result<(Self, Vec<InputColumn>)> {
        let (format, layout, columns) = match &*listing.format {
            "csv" | "json" => text::open(state, request, &listing).await?,
            _ => typed::open(state, request, &listing).await?,
        };
        Ok((Self { listing, layout, format }, columns))
    }
}

/// The table behind `FROM 'path'`.
#[derive(Clone, Debug)]
struct FileTable {
    request: FileRequest,
    files: Arc<MatchedFiles>,
    columns: Vec<InputColumn>,
    /// Whether one of the columns is loaded into a NOT NULL column, so that empty rows cannot be
    /// kept.
    needs_values: bool,
}

impl FileTable {
    /// `None` if there is no such file.
    async fn open(state: &SessionState, request: FileRequest) -> Result<Option<Self>> {
        let Some(listing) = listing::list(state, &request).await? else { return Ok(None) };
        let (files, columns) = MatchedFiles::open(state, &request, listing).await?;
        Ok(Some(Self { request, files: Arc::new(files), columns, needs_values: false }))
    }

    /// The files as they are now, since a view or a DataFrame may be read long after it was made.
    async fn current(
        &self,
        state: &SessionState,
        columns: &mut [InputColumn],
    ) -> Result<Arc<MatchedFiles>> {
        let path = self.request.path();
        let Some(listing) = listing::list(state, &self.request).await? else {
            return plan_err!("there is no file '{path}'");
        };
        if listing == self.files.listing {
            return Ok(Arc::clone(&self.files));
        }
        let (files, fresh) = MatchedFiles::open(state, &self.request, listing).await?;
        for column in columns {
            let name = &self.files.layout.names[column.place];
            match fresh.iter().find(|fresh| fresh.field.name() == name) {
                Some(fresh) if column.holds(&fresh.field) => column.place = fresh.place,
                _ => {
                    return plan_err!(
                        "the column {name} of '{path}' has changed since it was opened: \
                         run the statement, or create the view, again"
                    );
                }
            }
        }
        Ok(Arc::new(files))
    }
}

impl InputColumn {
    fn holds(&self, values: &Field) -> bool {
        let own: &DataType = self.field.data_type();
        self.is_declared
            || self.kind == Some(TypeKind::STRING)
            || typed::wider(own, values.data_type()).as_ref() == Some(own)
                && (self.field.is_nullable() || !values.is_nullable())
    }
}

fn schema_of(columns: &[InputColumn]) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(|column| column.field.clone()).collect_vec()))
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        schema_of(&self.columns)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match self.files.layout.is_about_folders(filter) {
            true => TableProviderFilterPushDown::Inexact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let state = state_of(state)?;
        let mut columns = match projection {
            Some(indices) => indices.iter().map(|&index| self.columns[index].clone()).collect(),
            None => self.columns.clone(),
        };
        let files = self.current(state, &mut columns).await?;
        let chosen = files.layout.files_that_may_pass(state, filters)?;
        match &files.format {
            _ if chosen.is_empty() => Ok(Arc::new(EmptyExec::new(schema_of(&columns)))),
            InputFormat::Text(settings) if self.needs_values => {
                let settings = Arc::new(settings.without_empty_rows());
                Ok(text::scan(state, &files, &settings, &chosen, columns))
            }
            InputFormat::Text(settings) => {
                Ok(text::scan(state, &files, settings, &chosen, columns))
            }
            InputFormat::Typed(footers) => {
                footers.scan(state, &files, &chosen, &columns, limit).await
            }
        }
    }
}
