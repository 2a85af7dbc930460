//! Reads files that state their own types: Parquet and Arrow.
//!
//! DataFusion scans the files of each schema just as they are, so that their statistics stay true.
//! A projection then gives their rows the columns and types that all files share.

mod int96;
mod widen;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, ScalarValue, Statistics, internal_err, plan_err};
use datafusion::datasource::file_format::{FileFormat, FileMeta};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::table_schema::TableSchemaBuilder;
use datafusion::execution::SessionState;
use datafusion::physical_expr::expressions::{CastExpr, col, lit};
use datafusion::physical_expr::{LexOrdering, PhysicalExpr};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;
use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;
use itertools::Itertools;
use object_store::ObjectStore;

pub use widen::wider;

use super::layout::{ColumnOrigin, FileLayout};
use super::listing::{File, FileListing};
use super::{FileRequest, InputColumn, InputFormat, MatchedFiles};
use crate::exec::Plan;

/// The format of Parquet or Arrow files, and the footer of each, in the listing's order.
#[derive(Debug)]
pub struct Footers {
    format: Arc<dyn FileFormat>,
    footers: Vec<TypedFooter>,
}

#[derive(Debug)]
struct TypedFooter {
    schema: SchemaRef,
    statistics: Arc<Statistics>,
    ordering: Option<LexOrdering>,
}

pub(super) async fn open(
    state: &SessionState,
    request: &FileRequest,
    listing: &FileListing,
) -> Result<(InputFormat, FileLayout, Vec<InputColumn>)> {
    if listing.files.is_empty() {
        return plan_err!("cannot read '{}': it is empty", request.path());
    }
    let Some(factory) = state.get_file_format_factory(&listing.format) else {
        return internal_err!("only files of a known format are listed");
    };
    let store = state.runtime_env().object_store(&listing.store)?;
    let mut options: HashMap<_, _> = request.options.clone().into_iter().collect();
    if listing.format == "parquet" {
        int96::choose_unit(state, &store, &listing.files, &mut options).await?;
    }
    let format = factory.create(state, &options)?;
    let reads = listing.files.iter().map(|file| TypedFooter::read(state, &*format, &store, file));
    let at_once = state.config_options().execution.meta_fetch_concurrency.get();
    let footers: Vec<_> = stream::iter(reads.collect_vec()).buffered(at_once).try_collect().await?;
    let names = footers.iter().map(|footer| footer.schema.fields().iter().map(|it| it.name()));
    let layout = FileLayout::new(&listing.files, &names.map(Iterator::collect).collect_vec())?;
    let column = |place| -> Result<InputColumn> {
        let mut field = widen::shared_field(&listing.files, &footers, &layout, place)?;
        if request.purpose.needs_a_type_for_nulls() {
            field.set_data_type(widen::with_text_for_nulls(field.data_type()));
        }
        Ok(InputColumn { field, place, kind: None, is_declared: false })
    };
    let columns = (0..layout.names.len()).map(column).try_collect()?;
    Ok((InputFormat::Typed(Footers { format, footers }), layout, columns))
}

impl TypedFooter {
    async fn read(
        state: &SessionState,
        format: &dyn FileFormat,
        store: &Arc<dyn ObjectStore>,
        file: &File,
    ) -> Result<Self> {
        let named = |error: datafusion::common::DataFusionError| {
            error.context(format!("cannot read '{}'", file.name))
        };
        let schema = format.infer_schema(state, store, std::slice::from_ref(&file.meta)).await;
        let schema = schema.map_err(named)?;
        // Field metadata is dropped, or files with the same columns would seem to differ in schema.
        let fields = schema.fields().iter().map(|it| Field::clone(it).with_metadata([].into()));
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        let meta = format.infer_stats_and_ordering(state, store, Arc::clone(&schema), &file.meta);
        let FileMeta { mut statistics, ordering, .. } = meta.await.map_err(named)?;
        for column in &mut statistics.column_statistics {
            // Bounds leave NaN out, and those of INT96 come as NULL. DataFusion would believe both.
            for bound in [&mut column.min_value, &mut column.max_value] {
                if bound.get_value().is_some_and(|it| it.is_null() || it.data_type().is_floating())
                {
                    *bound = Precision::Absent;
                }
            }
        }
        Ok(Self { schema, statistics: Arc::new(statistics), ordering })
    }
}

impl Footers {
    pub(super) async fn scan(
        &self,
        state: &SessionState,
        files: &MatchedFiles,
        chosen: &[usize],
        columns: &[InputColumn],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let mut groups: IndexMap<_, Vec<usize>> = IndexMap::new();
        for &file in chosen {
            let origins = &files.layout.origins[file];
            let folders =
                origins.iter().positions(|origin| matches!(origin, ColumnOrigin::Folder(_)));
            let key = (self.footers[file].schema.fields(), folders.collect_vec());
            groups.entry(key).or_default().push(file);
        }
        let mut scans = Vec::new();
        for group in groups.into_values().collect_vec() {
            let scan = self.scan_alike(state, files, &group, columns, limit).await?;
            scans.push(conform(scan, &files.layout, group[0], columns)?);
        }
        UnionExec::try_new(scans)
    }

    /// Scans files of one schema, for those of the columns that they have.
    async fn scan_alike(
        &self,
        state: &SessionState,
        MatchedFiles { listing, layout, .. }: &MatchedFiles,
        group: &[usize],
        columns: &[InputColumn],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let first = &self.footers[group[0]];
        let folders = layout.origins[group[0]].iter().zip(&layout.names);
        let folders = folders.filter(|(origin, _)| matches!(origin, ColumnOrigin::Folder(_)));
        let folders = folders.map(|(_, name)| Field::new(name, DataType::Utf8, true)).collect_vec();
        let schema =
            TableSchemaBuilder::from(&first.schema).with_table_partition_cols(folders).build();
        let whole = Arc::clone(schema.table_schema());
        let part = |&file: &usize| {
            let mut part = PartitionedFile::new_from_meta(listing.files[file].meta.clone());
            part.partition_values.extend(layout.origins[file].iter().filter_map(|it| match it {
                ColumnOrigin::Folder(value) => Some(ScalarValue::Utf8(value.clone())),
                _ => None,
            }));
            part.with_statistics(Arc::clone(&self.footers[file].statistics))
        };
        let parts = group.iter().map(part).collect_vec();
        let statistics = parts.iter().filter_map(|part| part.statistics.as_deref());
        let statistics = Statistics::try_merge_iter(statistics, &whole)?;
        let names = columns.iter().filter_map(|column| own_name(layout, group[0], column));
        let indices: Vec<_> = names.map(|name| whole.index_of(name)).try_collect()?;
        let ordering = first.ordering.iter().filter(|_| group.len() == 1).cloned().collect();
        let config =
            FileScanConfigBuilder::new(listing.store.clone(), self.format.file_source(schema))
                .with_file_groups(
                    FileGroup::new(parts).split_files(state.config().target_partitions()),
                )
                .with_statistics(statistics)
                .with_projection_indices(Some(indices))?
                .with_output_ordering(ordering)
                .with_limit(limit)
                .build();
        self.format.create_physical_plan(state, config).await
    }
}

fn own_name<'a>(layout: &'a FileLayout, file: usize, column: &InputColumn) -> Option<&'a String> {
    match &layout.origins[file][column.place] {
        ColumnOrigin::Own(name) => Some(name),
        ColumnOrigin::Folder(_) => Some(&layout.names[column.place]),
        ColumnOrigin::Missing => None,
    }
}

fn conform(scan: Plan, layout: &FileLayout, file: usize, columns: &[InputColumn]) -> Result<Plan> {
    let schema = scan.schema();
    if schema.fields().iter().map(|it| &**it).eq(columns.iter().map(|column| &column.field)) {
        return Ok(scan);
    }
    let value = |column: &InputColumn| -> Result<(Arc<dyn PhysicalExpr>, String)> {
        let wanted = column.field.data_type();
        let mut value = match own_name(layout, file, column) {
            Some(name) => col(name, &schema)?,
            None => lit(ScalarValue::try_new_null(wanted)?),
        };
        if value.data_type(&schema)? != *wanted {
            value = Arc::new(CastExpr::new(value, wanted.clone(), None));
        }
        Ok((value, column.field.name().clone()))
    };
    let values: Vec<_> = columns.iter().map(value).try_collect()?;
    Ok(Arc::new(ProjectionExec::try_new(values, scan)?))
}
