//! The databases, tables and columns of a client's catalog, as plain tables.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Int32Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use itertools::Itertools;
use pgwire::api::Type;
use twox_hash::XxHash64;

use super::DictionaryContext;
use crate::catalog::Catalog;
use crate::format::types::DataField;
use crate::service::types::{SCALARS, modifier_of, type_of};
use crate::sql::Engine;
use crate::sql::names::AnyCatalog;
use crate::table::storage::concurrently;
use crate::table::{TableName, is_outage};

/// Lower OIDs are PostgreSQL's own.
const FIRST_OID: u32 = 16_384;

#[derive(Default)]
pub struct CatalogListing {
    pub catalogs: Vec<String>,
    pub schemas: Vec<(i32, String)>,
    pub relations: Vec<ListedRelation>,
}

pub struct ListedRelation {
    /// The OID of the table. That of its primary key is one higher.
    pub oid: i32,
    pub schema_oid: i32,
    pub name: TableName,
    pub fields: Vec<DataField>,
    pub key: Vec<String>,
    pub comment: Option<String>,
    /// The defining query, if the relation is a view.
    pub query: Option<String>,
}

impl CatalogListing {
    pub async fn read(engine: &Engine) -> Result<Self> {
        let mut listing = Self { catalogs: engine.catalog_names(), ..Self::default() };
        let AnyCatalog::Paimon(catalog) = engine.catalog(None)?.1 else { return Ok(listing) };
        let (catalog, mut taken) = (catalog.stored(), HashSet::new());
        // A client may keep an OID for later, so it is a hash of the name.
        let mut oid = |name: &str| {
            let first = FIRST_OID + (XxHash64::oneshot(0, name.as_bytes()) % (1 << 29)) as u32 * 2;
            (first as i32..).step_by(2).find(|oid| taken.insert(*oid)).unwrap_or_default()
        };
        for database in catalog.list_databases().await? {
            let (tables, views) =
                futures::try_join!(catalog.list_tables(&database), catalog.list_views(&database))?;
            let names = tables
                .into_iter()
                .chain(views)
                .unique()
                .map(|name| TableName::new(&database, name));
            let schema_oid = oid(&database);
            for relation in concurrently(names.map(|name| read_relation(catalog, name)))
                .await?
                .into_iter()
                .flatten()
            {
                listing.relations.push(ListedRelation {
                    oid: oid(&relation.name.to_string()),
                    schema_oid,
                    ..relation
                });
            }
            listing.schemas.push((schema_oid, database));
        }
        Ok(listing)
    }
}

/// A table that cannot be opened is listed without columns. A query of it says why.
async fn read_relation(catalog: &Catalog, name: TableName) -> Result<Option<ListedRelation>> {
    let (fields, key, comment, query) = match catalog.table(&name).await {
        Ok(Some(table)) => {
            let schema = table.schema();
            (schema.fields.clone(), schema.primary_keys.clone(), schema.comment.clone(), None)
        }
        Ok(None) => match catalog.view(&name).await? {
            Some(view) => (view.fields, Vec::new(), view.comment, Some(view.query)),
            None => return Ok(None),
        },
        Err(error) if is_outage(&error) => return Err(error),
        Err(_) => Default::default(),
    };
    Ok(Some(ListedRelation { oid: 0, schema_oid: 0, name, fields, key, comment, query }))
}

type ListedColumns = fn(&DictionaryContext) -> Vec<(&'static str, ArrayRef)>;

/// The tables that `views.sql` builds on. Their rows come from the [`DictionaryContext`] of the
/// query that reads them.
pub fn tables() -> Result<Vec<(&'static str, Arc<dyn TableProvider>)>> {
    let all: [(_, ListedColumns); 5] = [
        ("paimon_catalogs", |it| vec![("name", texts(it.listing.catalogs.iter().map(Some)))]),
        ("paimon_settings", |it| {
            vec![
                ("name", texts(it.settings.keys().map(Some))),
                ("setting", texts(it.settings.values().map(Some))),
            ]
        }),
        ("paimon_schemas", schemas),
        ("paimon_relations", relations),
        ("paimon_columns", columns),
    ];
    let table = |(name, rows): (_, ListedColumns)| {
        let schema = batch(rows, &DictionaryContext::default())?.schema();
        let partition = Arc::new(ListedPartition { schema: Arc::clone(&schema), rows });
        Ok((name, Arc::new(StreamingTable::try_new(schema, vec![partition])?) as _))
    };
    all.into_iter().map(table).collect()
}

fn batch(rows: ListedColumns, context: &DictionaryContext) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(
        rows(context).into_iter().map(|(name, values)| (name, values, true)),
    )?)
}

#[derive(Debug)]
struct ListedPartition {
    schema: SchemaRef,
    rows: ListedColumns,
}

impl PartitionStream for ListedPartition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, task: Arc<TaskContext>) -> SendableRecordBatchStream {
        let context = task.session_config().get_extension::<DictionaryContext>();
        let context = context.ok_or_else(|| internal_datafusion_err!("the query has no listing"));
        let batch = context.and_then(|context| batch(self.rows, &context));
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            futures::stream::iter([batch]),
        ))
    }
}

fn texts<T: AsRef<str>>(values: impl Iterator<Item = Option<T>>) -> ArrayRef {
    Arc::new(StringArray::from_iter(values))
}

fn numbers<T: Into<Option<i32>>>(values: impl Iterator<Item = T>) -> ArrayRef {
    Arc::new(Int32Array::from_iter(values.map(Into::into)))
}

fn schemas(context: &DictionaryContext) -> Vec<(&'static str, ArrayRef)> {
    let all = || context.listing.schemas.iter();
    vec![
        ("oid", numbers(all().map(|(oid, _)| *oid))),
        ("catalog_name", texts(all().map(|_| Some(&context.catalog)))),
        ("name", texts(all().map(|(_, name)| Some(name)))),
    ]
}

fn relations(context: &DictionaryContext) -> Vec<(&'static str, ArrayRef)> {
    let all = || context.listing.relations.iter();
    let key = |it: &ListedRelation| {
        let places =
            it.key.iter().filter_map(|name| it.fields.iter().position(|field| field.name == *name));
        Some(places.map(|place| place + 1).join(" ")).filter(|key| !key.is_empty())
    };
    vec![
        ("oid", numbers(all().map(|it| it.oid))),
        ("schema_oid", numbers(all().map(|it| it.schema_oid))),
        ("catalog_name", texts(all().map(|_| Some(&context.catalog)))),
        ("schema_name", texts(all().map(|it| Some(&it.name.database)))),
        ("name", texts(all().map(|it| Some(&it.name.table)))),
        ("columns", numbers(all().map(|it| it.fields.len() as i32))),
        ("key", texts(all().map(key))),
        ("comment", texts(all().map(|it| it.comment.as_ref()))),
        ("query", texts(all().map(|it| it.query.as_ref()))),
    ]
}

fn columns(context: &DictionaryContext) -> Vec<(&'static str, ArrayRef)> {
    let all =
        context.listing.relations.iter().flat_map(|it| {
            it.fields.iter().zip(1..).map(move |(field, number)| (it, field, number))
        });
    let all = all
        .map(|(relation, field, number)| (relation, field, number, field.data_type.to_arrow()))
        .collect_vec();
    let kinds = all.iter().map(|(.., arrow)| type_of(arrow)).collect_vec();
    let sql_name =
        |kind: &Type| SCALARS.into_iter().find(|it| it.0 == *kind).map_or("ARRAY", |it| it.2);
    let digits = all.iter().map(|(.., arrow)| match *arrow {
        DataType::Decimal128(precision, scale) => Some((i32::from(precision), i32::from(scale))),
        _ => None,
    });
    let key_place = |(relation, field, ..): &(&ListedRelation, &DataField, i32, _)| {
        relation.key.iter().position(|name| *name == field.name).map(|place| place as i32 + 1)
    };
    let required = all.iter().map(|it| Some(!it.1.data_type.nullable || key_place(it).is_some()));
    vec![
        ("relation", numbers(all.iter().map(|it| it.0.oid))),
        ("number", numbers(all.iter().map(|it| it.2))),
        ("name", texts(all.iter().map(|it| Some(&it.1.name)))),
        ("type_oid", numbers(kinds.iter().map(|kind| kind.oid() as i32))),
        ("type_name", texts(kinds.iter().map(|kind| Some(kind.name())))),
        ("sql_type", texts(kinds.iter().map(|kind| Some(sql_name(kind))))),
        ("modifier", numbers(all.iter().map(|it| modifier_of(&it.3)))),
        ("digits", numbers(digits.clone().map(|it| it.map(|it| it.0)))),
        ("scale", numbers(digits.map(|it| it.map(|it| it.1)))),
        ("is_required", Arc::new(BooleanArray::from_iter(required))),
        ("key_place", numbers(all.iter().map(key_place))),
        ("comment", texts(all.iter().map(|it| it.1.description.as_ref()))),
    ]
}
