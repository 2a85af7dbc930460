//! Runs SHOW and DESCRIBE.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::compute::kernels::comparison::{like, nlike};
use datafusion::common::{Result, plan_err};
use itertools::Itertools;

use super::names::AnyCatalog;
use super::statement::{Like, Name, PartitionSpec, Show, WithOptions};
use super::{Engine, partitions, procedures, tables};
use crate::format::schema::TableSchema;
use crate::format::types::DataField;
use crate::format::view::ViewSchema;
use crate::provider::system::partition_name;
use crate::provider::table::PaimonTable;
use crate::table::TableName;

pub async fn run(engine: &Engine, show: Show) -> Result<RecordBatch> {
    match show {
        Show::Catalogs(like) => names("catalog_name", engine.catalog_names(), like),
        Show::Databases { catalog, like } => {
            names("database_name", engine.catalog(catalog.as_ref())?.1.databases().await?, like)
        }
        Show::Tables { database, like } => {
            let place = engine.place(&database)?;
            let tables = place.catalog.tables(&place.existing_database().await?).await?;
            names("table_name", tables, like)
        }
        Show::Views { database, like } => {
            let place = engine.place(&database)?;
            let views =
                place.paimon()?.stored().list_views(&place.existing_database().await?).await?;
            names("view_name", views, like)
        }
        Show::Procedures(like) => names("procedure_name", procedures::names(), like),
        Show::CurrentCatalog => names("catalog_name", vec![engine.current_catalog()], None),
        Show::CurrentDatabase => names("database_name", vec![engine.current_database()], None),
        Show::Columns(name) => describe(engine, name).await,
        Show::CreateTable(name) => {
            text_batch(["definition"], [[Some(definition(engine, name).await?)]])
        }
        Show::Options(name) => {
            let options = engine.table(&name).await?.schema().options.clone();
            text_batch(["key", "value"], options.into_iter().map(|(k, v)| [Some(k), Some(v)]))
        }
        Show::Tags(name) => {
            let tags = engine.table(&name).await?.tags().await?;
            text_batch(["tag"], tags.into_iter().map(|tag| [Some(tag.name)]))
        }
        Show::Partitions { table, partition } => list_partitions(engine, table, partition).await,
        Show::Settings => {
            let entries = engine.settings.lock().entries();
            let rows = entries.map(|(name, value)| [Some(name.to_owned()), Some(value)]);
            text_batch(["name", "value"], rows)
        }
    }
}

fn text_batch<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [Option<String>; N]>,
) -> Result<RecordBatch> {
    let rows = rows.into_iter().collect_vec();
    let columns = header.into_iter().enumerate().map(|(index, name)| {
        let values: StringArray = rows.iter().map(|row| row[index].as_deref()).collect();
        (name, Arc::new(values) as ArrayRef)
    });
    Ok(RecordBatch::try_from_iter(columns)?)
}

fn names(header: &str, names: Vec<String>, filter: Option<Like>) -> Result<RecordBatch> {
    let batch = text_batch([header], names.into_iter().sorted().map(|name| [Some(name)]))?;
    let Some(Like { pattern, negated }) = filter else { return Ok(batch) };
    let matches = if negated { nlike } else { like };
    Ok(filter_record_batch(&batch, &matches(batch.column(0), &StringArray::new_scalar(pattern))?)?)
}

async fn describe(engine: &Engine, name: Name) -> Result<RecordBatch> {
    let (place, table) = engine.place_of(&name)?;
    if let AnyCatalog::Source(source) = &place.catalog {
        let found = source.describe(&place.database.value, &table.value).await?;
        let schema = found.ok_or_else(|| engine.no_table(&name))?;
        let fields = schema.columns.iter().map(|column| DataField {
            description: column.comment.clone(),
            ..DataField::new(0, &column.name, column.data_type.clone())
        });
        return describe_fields(&fields.collect_vec(), &schema.primary_key, &[]);
    }
    let provider = super::bind::open(engine, &name).await?;
    if let Some(ours) = provider.downcast_ref::<PaimonTable>() {
        let schema = ours.table().schema();
        return describe_fields(&schema.fields, &schema.primary_keys, &schema.partition_keys);
    }
    let schema = provider.schema();
    let rows = schema.fields().iter().map(|field| {
        [field.name().clone(), field.data_type().to_string(), yes_or_no(field.is_nullable())]
            .map(Some)
    });
    text_batch(["column_name", "data_type", "is_nullable"], rows)
}

fn describe_fields(
    fields: &[DataField],
    primary: &[String],
    partition: &[String],
) -> Result<RecordBatch> {
    let rows = fields.iter().map(|field| {
        let roles = [("PRIMARY", primary), ("PARTITION", partition)];
        let roles = roles.iter().filter(|(_, keys)| keys.contains(&field.name));
        let key = roles.map(|(role, _)| role).join(", ");
        [
            Some(field.name.clone()),
            Some(field.data_type.kind.to_string()),
            Some(yes_or_no(field.data_type.nullable && !primary.contains(&field.name))),
            Some(key).filter(|key| !key.is_empty()),
            field.default_value.clone(),
            field.description.clone(),
        ]
    });
    text_batch(["column_name", "data_type", "is_nullable", "key", "default", "comment"], rows)
}

fn yes_or_no(yes: bool) -> String {
    if yes { "YES" } else { "NO" }.to_owned()
}

async fn definition(engine: &Engine, name: Name) -> Result<String> {
    let (place, table) = engine.place_of(&name)?;
    if let Ok(catalog) = place.paimon() {
        // A view is shown without being planned, so that the text of a broken one can still be
        // read.
        let name = place.table_name(table).await?;
        if catalog.temporary(&name).is_none()
            && let Some(view) = catalog.stored().view(&name).await?
        {
            return Ok(create_view(&name, &view));
        }
    }
    let opened = place.open(engine, table, &WithOptions::new()).await?;
    let (found, provider) = opened.ok_or_else(|| engine.no_table(&name))?;
    match (provider.get_table_definition(), provider.downcast_ref::<PaimonTable>()) {
        (_, Some(ours)) => Ok(create_table(&found, ours.table().schema())),
        (Some(definition), None) => Ok(definition.to_owned()),
        (None, None) => plan_err!("{found} was not made by a statement that can be shown"),
    }
}

fn name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn full_name(table: &TableName) -> String {
    format!("{}.{}", name(&table.database), name(&table.table))
}

pub fn create_view(view: &TableName, schema: &ViewSchema) -> String {
    let columns = schema.fields.iter().map(|field| name(&field.name)).join(", ");
    let comment =
        schema.comment.iter().map(|comment| format!(" COMMENT {}", string(comment))).join("");
    format!("CREATE VIEW {} ({columns}){comment} AS {}", full_name(view), schema.query)
}

fn create_table(table: &TableName, schema: &TableSchema) -> String {
    let list = |names: &[String]| names.iter().map(|key| name(key)).join(", ");
    let mut elements = schema.fields.iter().map(column_definition).collect_vec();
    if schema.is_keyed() {
        elements.push(format!("PRIMARY KEY ({}) NOT ENFORCED", list(&schema.primary_keys)));
    }
    let elements = elements.join(",\n  ");
    let mut clauses = vec![format!("CREATE TABLE {} (\n  {elements}\n)", full_name(table))];
    clauses.extend(schema.comment.iter().map(|comment| format!("COMMENT {}", string(comment))));
    if !schema.partition_keys.is_empty() {
        clauses.push(format!("PARTITIONED BY ({})", list(&schema.partition_keys)));
    }
    let options = tables::portable_options(schema);
    if !options.is_empty() {
        let pairs =
            options.iter().map(|(key, value)| format!("{} = {}", string(key), string(value)));
        clauses.push(format!("WITH (\n  {}\n)", pairs.format(",\n  ")));
    }
    clauses.join(" ")
}

/// Other engines may store a text default without its quotes.
fn column_definition(field: &DataField) -> String {
    let Some(value) = &field.default_value else { return field.to_string() };
    let is_literal = value.ends_with('\'')
        || value.parse::<f64>().is_ok_and(f64::is_finite)
        || value.parse::<bool>().is_ok();
    format!("{field} DEFAULT {}", if is_literal { value.clone() } else { string(value) })
}

fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

async fn list_partitions(engine: &Engine, name: Name, spec: PartitionSpec) -> Result<RecordBatch> {
    let table = engine.table(&name).await?;
    if table.schema().partition_keys.is_empty() {
        return plan_err!("{} is not partitioned", table.name());
    }
    let found = partitions::list(&table, &partitions::evaluate(engine, &table, spec)?).await?;
    let names: Vec<_> =
        found.iter().map(|partition| partition_name(partition, &table)).try_collect()?;
    text_batch(["partition"], names.into_iter().map(|name| [Some(name)]))
}
