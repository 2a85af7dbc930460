//! From the files of a snapshot to a plan. Queries, DML and compaction all read here.
//!
//! Say the query is `SELECT v FROM t WHERE v > 0`, and one bucket has three files: A with the keys
//! 1 to 9, the newer B with 5 to 7, and C with 20 to 29.
//!
//! 1. [`splits`] reads the manifests. [`prune`] rules out those, and the partitions and buckets,
//!    that cannot match.
//! 2. [`groups`] finds where each file has each of today's columns.
//! 3. [`sections`] cuts the bucket where no file spans a gap: A and B make one section, C another.
//!    If C's largest `v` is 0, it is dropped. B stays even then, since without it the older
//!    versions in A would show. The files' [`indexes`] can drop C too, or narrow it to some rows.
//!    If B has a mask file, [`masks`] marks the section as one that needs no merge.
//! 4. [`plan`] hands the sections to `exec`, which makes the plan node.

mod among;
mod expressions;
mod groups;
mod indexes;
mod masks;
mod pinned;
mod prune;
mod sections;

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::{Result, not_impl_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::execute_stream_partitioned;
use roaring::RoaringBitmap;

pub use self::among::among;
pub use self::expressions::{can_filter_by, reads_only_its_row};
pub use self::groups::stored_stats;
pub use self::masks::{FEW_KEYS, is_masked, lookup_cost};
use self::prune::Filters;
use crate::datafile::read::DataFile;
pub use crate::exec::ScanColumn;
use crate::exec::{Plan, Scan, ScanOrder};
use crate::format::schema::TableSchema;
use crate::format::snapshot::Snapshot;
use crate::table::split::Split;
use crate::table::{ScanFilter, Table};

#[derive(Clone, Debug)]
pub struct ReadRequest {
    pub columns: Vec<ScanColumn>,
    /// Every row that is read passes these. They may name any column of the table.
    pub filters: Vec<Expr>,
    /// The most rows that each partition of the plan yields.
    pub limit: Option<usize>,
    /// Reads each split in one partition and in key order.
    pub ordered: bool,
    /// Yields a row for a key whose versions merge into a retraction.
    pub keep_retractions: bool,
    /// Without it, every stored row that no vector deletes is read, group after group.
    pub merge: bool,
}

impl ReadRequest {
    pub fn new(columns: Vec<ScanColumn>) -> Self {
        Self {
            columns,
            filters: Vec::new(),
            limit: None,
            ordered: false,
            keep_retractions: false,
            merge: true,
        }
    }

    pub fn all_fields(schema: &TableSchema) -> Self {
        Self::new(schema.fields.iter().map(|field| ScanColumn::Field(field.id)).collect())
    }
}

/// Reads a snapshot. A lookup is planned faster than through [`splits`] and [`plan`].
pub async fn query(
    table: &Table,
    snapshot: Option<&Snapshot>,
    request: ReadRequest,
    session: &dyn Session,
) -> Result<Plan> {
    table.register_store(session.runtime_env());
    let filters = Filters::new(table, &request.filters, session)?.skipping_files();
    let splits = table.splits(snapshot, &filters).await?;
    scan(table, splits, request, filters, session.config().target_partitions()).await?.into_plan()
}

/// The buckets in which a row may pass `filters`, each with all its groups.
pub async fn splits(
    table: &Table,
    snapshot: Option<&Snapshot>,
    filters: &[Expr],
    session: &dyn Session,
) -> Result<Vec<Split>> {
    table.splits(snapshot, &Filters::new(table, filters, session)?).await
}

/// What [`splits`] chooses its buckets by.
pub fn bucket_filter(
    table: &Table,
    filters: &[Expr],
    session: &dyn Session,
) -> Result<Arc<dyn ScanFilter>> {
    Ok(Arc::new(Filters::new(table, filters, session)?))
}

/// Reads the rows of `splits`, leaving out the files that the request's filters rule out.
pub async fn plan(
    table: &Table,
    splits: Vec<Split>,
    request: ReadRequest,
    session: &dyn Session,
) -> Result<Plan> {
    table.register_store(session.runtime_env());
    let filters = Filters::new(table, &request.filters, session)?;
    scan(table, splits, request, filters, session.config().target_partitions()).await?.into_plan()
}

/// The file of each of a split's groups that holds its keys, to be opened by itself.
pub async fn key_files(table: &Table, split: Split) -> Result<Vec<DataFile>> {
    let buckets =
        groups::resolve(table, vec![split], &Filters::without_session(table, &[])?).await?;
    Ok(buckets
        .iter()
        .flat_map(|bucket| &bucket.groups)
        .map(|group| group.members[0].file.clone())
        .collect())
}

/// How many rows of this split a batch can afford.
pub async fn batch_rows(
    table: &Table,
    split: Split,
    request: ReadRequest,
    context: &TaskContext,
) -> Result<usize> {
    let plan = scan_of(table, split, request, context).await?.into_plan()?;
    crate::exec::batch_rows(&plan, context).await
}

/// Reads one split in one stream. With no session to coerce them, filters must have their
/// columns' types.
pub async fn stream(
    table: &Table,
    split: Split,
    request: ReadRequest,
    context: Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    scan_of(table, split, request, &context).await?.into_plan()?.execute(0, context)
}

/// Reads one split in up to `parts` streams: consecutive ranges of keys, each in key order.
pub async fn key_ranges(
    table: &Table,
    split: Split,
    request: ReadRequest,
    parts: usize,
    context: Arc<TaskContext>,
) -> Result<Vec<SendableRecordBatchStream>> {
    let scan = scan_of(table, split, ReadRequest { ordered: true, ..request }, &context).await?;
    let partitions = Scan::useful_partitions(&scan.sections, parts);
    execute_stream_partitioned(
        Scan { order: ScanOrder::KeyRanges, partitions, ..scan }.into_plan()?,
        context,
    )
}

/// A scan of the stored keys of a split, which keeps its groups in their order.
pub async fn stored_keys(table: &Table, split: Split, context: &TaskContext) -> Result<Scan> {
    let keys = table.schema().key_fields().iter().map(|key| ScanColumn::Field(key.id)).collect();
    let request = ReadRequest { merge: false, keep_retractions: true, ..ReadRequest::new(keys) };
    scan_of(table, split, request, context).await
}

/// For each group of a split, the rows that no read yields. `None` if only a merge can tell.
pub async fn hidden_rows(
    table: &Table,
    split: Split,
    context: &TaskContext,
) -> Result<Option<Vec<RoaringBitmap>>> {
    let scan = scan_of(table, split, ReadRequest::new(Vec::new()), context).await?;
    let Some(mut hidden) = scan.hidden_rows(context).await? else { return Ok(None) };
    hidden.sort_by_key(|(group, _)| *group);
    Ok(Some(hidden.into_iter().map(|(_, rows)| rows).collect()))
}

async fn scan_of(
    table: &Table,
    split: Split,
    request: ReadRequest,
    context: &TaskContext,
) -> Result<Scan> {
    table.register_store(&context.runtime_env());
    let filters = Filters::without_session(table, &request.filters)?;
    scan(table, vec![split], request, filters, 1).await
}

async fn scan(
    table: &Table,
    splits: Vec<Split>,
    request: ReadRequest,
    filters: Filters,
    target_partitions: usize,
) -> Result<Scan> {
    table.config().check_readable()?;
    check_types(table, &request)?;
    let files: usize = splits.iter().flat_map(|s| &s.groups).map(|g| g.files().count()).sum();
    let files = files + filters.files_skipped();
    let buckets = groups::resolve(table, splits, &filters).await?;
    let sections = sections::cut(table, buckets, &request, &filters).await?;
    let groups: Vec<_> = sections.iter().flat_map(|s| s.groups()).map(Arc::as_ref).collect();
    let range = |column: &ScanColumn| {
        groups::range(&groups, table.schema().field_by_id(column.field_id()?)?)
    };
    Ok(Scan {
        table: table.clone(),
        schema: Arc::clone(table.schema()),
        config: Arc::clone(table.config()),
        files_pruned: files - groups.iter().map(|group| group.members.len()).sum::<usize>(),
        ranges: request.columns.iter().map(range).collect(),
        partitions: Scan::useful_partitions(&sections, target_partitions),
        sections: sections.into(),
        columns: request.columns,
        is_lookup: filters.is_lookup(),
        filters: filters.on_rows,
        dynamic_filters: Vec::new(),
        keep_retractions: request.keep_retractions,
        is_keyed: request.merge && table.schema().is_keyed(),
        order: if request.ordered { ScanOrder::WithinSplit } else { ScanOrder::Any },
        fetch: request.limit,
    })
}

/// A column of a type that we lack stops only the reads that need it.
fn check_types(table: &Table, request: &ReadRequest) -> Result<()> {
    for field in &table.schema().fields {
        let is_filtered =
            |filter: &Expr| filter.column_refs().iter().any(|column| column.name == field.name);
        if let Some(lacking) = field.data_type.kind.lacking()
            && (request.columns.contains(&ScanColumn::Field(field.id))
                || request.filters.iter().any(is_filtered))
        {
            return not_impl_err!(
                "the column {} of {} holds the type {lacking}, which is not supported: a statement can neither read it nor rewrite its rows, unless it is dropped",
                field.name,
                table.name()
            );
        }
    }
    Ok(())
}
