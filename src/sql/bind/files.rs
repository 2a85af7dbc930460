//! Opens the file, folder or glob of `FROM 'path'`.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::execution::SessionState;
use futures::TryStreamExt;
use regex::Regex;

use super::loads::{KEEP_EMPTY_ROWS, Purpose, without_empty_rows};
use crate::sql::statement::Options;

const DELIMITER: &str = "format.delimiter";

/// The options are DataFusion's for the format, with or without their prefix `format.`.
pub async fn open(
    state: &SessionState,
    path: &str,
    mut options: Options,
    purpose: Purpose,
) -> Result<Option<Arc<dyn TableProvider>>> {
    let url = ListingTableUrl::parse(path)?;
    let Some(first) = first_file(state, &url).await? else { return Ok(None) };
    let (extension, compression) =
        ListingTableConfig::infer_file_extension_and_compression_type(&first)?;
    let suffix = compression
        .as_ref()
        .map_or(extension.clone(), |compression| format!("{extension}.{compression}"));
    let mut settings: HashMap<_, _> =
        compression.map(|name| ("format.compression".to_owned(), name)).into_iter().collect();
    let format = match extension.to_lowercase().as_str() {
        "tsv" => {
            settings.insert(DELIMITER.to_owned(), "\t".to_owned());
            "csv".to_owned()
        }
        "jsonl" | "ndjson" => "json".to_owned(),
        other => other.to_owned(),
    };
    if format == "csv" {
        // Otherwise a large file is cut at a line end that may lie within quotes.
        settings.insert("format.newlines_in_values".to_owned(), true.to_string());
    }
    let keeps_empty_rows = match options.remove(KEEP_EMPTY_ROWS).map(|value| value.parse::<bool>())
    {
        None => false,
        Some(Ok(keeps)) if format == "csv" => keeps,
        Some(_) => return plan_err!("'{KEEP_EMPTY_ROWS}' is for CSV files, and is true or false"),
    };
    settings.extend(
        options
            .into_iter()
            .map(|(key, value)| (format!("format.{}", key.trim_start_matches("format.")), value)),
    );

    if let Some(Err(error)) = settings.get("format.null_regex").map(|pattern| Regex::new(pattern)) {
        return plan_err!("'null_regex' is not a regular expression: {error}");
    }

    let is_csv_load = format == "csv" && purpose != Purpose::Query;
    // A row of words for NULL was not empty.
    let skips_empty_rows =
        is_csv_load && !keeps_empty_rows && !settings.contains_key("format.null_regex");
    let source = Source { state, url, format, suffix };
    let config = if source.format == "csv" {
        source.infer_csv(settings, purpose == Purpose::TypedLoad).await
    } else {
        source.infer(&settings).await
    };
    let mut config = config.map_err(|error| error.context(format!("cannot read '{path}'")))?;
    if is_csv_load {
        config.file_schema = config.file_schema.as_deref().map(with_text_if_unknown).map(Arc::new);
    }
    let columns = config.file_schema.clone().filter(|columns| columns.fields().len() > 1);
    let file: Arc<dyn TableProvider> = Arc::new(ListingTable::try_new(config)?);
    match columns {
        Some(columns) if skips_empty_rows => without_empty_rows(file, &columns, path).map(Some),
        _ => Ok(Some(file)),
    }
}

/// A column with no value in the rows that were sampled has no type to guess.
fn with_text_if_unknown(columns: &Schema) -> Schema {
    let fields = columns.fields().iter().map(|field| match field.data_type() {
        DataType::Null => Field::new(field.name(), DataType::Utf8, true),
        _ => Field::clone(field),
    });
    Schema::new(fields.collect::<Vec<_>>())
}

async fn first_file(state: &SessionState, url: &ListingTableUrl) -> Result<Option<String>> {
    let store = state.runtime_env().object_store(url)?;
    let files = url.list_all_files(state, store.as_ref(), "").await?;
    let is_data = |name: &str| !name.starts_with(['.', '_']) || !url.is_collection();
    let mut files =
        files.try_filter(|file| std::future::ready(file.location.filename().is_some_and(is_data)));
    Ok(files.try_next().await?.map(|file| file.location.to_string()))
}

struct Source<'a> {
    state: &'a SessionState,
    url: ListingTableUrl,
    format: String,
    suffix: String,
}

impl Source<'_> {
    async fn infer_csv(
        &self,
        mut settings: HashMap<String, String>,
        as_text: bool,
    ) -> Result<ListingTableConfig> {
        let mut header_only = settings.clone();
        // With no rows to guess from, every column is text.
        header_only.insert("format.schema_infer_max_rec".to_owned(), 0.to_string());
        let header = self.infer(&header_only).await?;
        if let Some(delimiter) =
            other_delimiter(&header).filter(|_| !settings.contains_key(DELIMITER))
        {
            for settings in [&mut settings, &mut header_only] {
                settings.insert(DELIMITER.to_owned(), delimiter.to_string());
            }
        }
        self.infer(if as_text { &header_only } else { &settings }).await
    }

    async fn infer(&self, settings: &HashMap<String, String>) -> Result<ListingTableConfig> {
        let Some(factory) = self.state.get_file_format_factory(&self.format) else {
            return plan_err!(
                "its name must end in .csv, .tsv, .json, .parquet or .arrow, or use CREATE EXTERNAL TABLE"
            );
        };
        let listing = ListingOptions::new(factory.create(self.state, settings)?)
            .with_file_extension(&self.suffix);
        let config = ListingTableConfig::new(self.url.clone()).with_listing_options(listing);
        config.infer_partitions_from_path(self.state).await?.infer_schema(self.state).await
    }
}

/// Spreadsheets in many countries separate values with `;`, which shows as a header of one name.
fn other_delimiter(config: &ListingTableConfig) -> Option<char> {
    let [only] = &config.file_schema.as_ref()?.fields()[..] else { return None };
    [';', '\t', '|'].into_iter().find(|&delimiter| only.name().contains(delimiter))
}
