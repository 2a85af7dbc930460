//! Opens writers for the files of one bucket.

use bytes::Bytes;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryLimit;

use crate::datafile::checksum;
use crate::datafile::write::{ColumnFileWriter, FileRole, FileSpec, GroupWriter, NewFiles};
use crate::format::manifest::{BucketId, FileSource, HASH_INDEX, IndexFileMeta};
use crate::table::Table;
use crate::table::split::FileGroup;

/// Several files are open at once, beside the buffers and the query that feed them.
const FILES_PER_MEMORY_LIMIT: usize = 32;

pub fn file_writer(
    table: &Table,
    bucket: &BucketId,
    role: FileRole,
    files: &NewFiles,
    context: &TaskContext,
) -> Result<GroupWriter> {
    Ok(GroupWriter::new(file_spec(table, bucket, role, files, context)?))
}

pub fn column_writer(
    table: &Table,
    bucket: &BucketId,
    group: &FileGroup,
    field_ids: &[i32],
    files: &NewFiles,
    context: &TaskContext,
) -> Result<ColumnFileWriter> {
    let spec = file_spec(
        table,
        bucket,
        FileRole::Data { level: 0, source: FileSource::Append },
        files,
        context,
    )?;
    let field = |id: &i32| {
        table
            .schema()
            .field_by_id(*id)
            .cloned()
            .ok_or_else(|| internal_datafusion_err!("no field has id {id}"))
    };
    Ok(ColumnFileWriter::new(
        &spec,
        field_ids.iter().map(field).collect::<Result<_>>()?,
        &group.key_file,
        &group.column_files,
    ))
}

fn file_spec(
    table: &Table,
    bucket: &BucketId,
    role: FileRole,
    files: &NewFiles,
    context: &TaskContext,
) -> Result<FileSpec> {
    Ok(FileSpec {
        schema: table.schema().clone(),
        config: table.config().clone(),
        directory: table.bucket_directory(bucket)?,
        environment: table.environment().clone(),
        is_on_disk: table.is_on_disk(),
        role,
        files: files.clone(),
        pool: context.memory_pool().clone(),
        memory_budget: memory_limit(context) / FILES_PER_MEMORY_LIMIT,
    })
}

pub(super) fn memory_limit(context: &TaskContext) -> usize {
    match context.memory_pool().memory_limit() {
        MemoryLimit::Finite(bytes) => bytes,
        _ => usize::MAX,
    }
}

pub(super) async fn write_index_file(
    table: &Table,
    bucket: &BucketId,
    index_type: &str,
    (bytes, row_count): (Bytes, usize),
    files: &NewFiles,
) -> Result<IndexFileMeta> {
    let suffix = if index_type == HASH_INDEX { checksum::name_suffix(&bytes) } else { "-0".into() };
    let (file_name, file_size) =
        (format!("index-{}{suffix}", table.environment().uuid()), bytes.len() as i64);
    files.put(table.index_path(bucket, &file_name)?, bytes).await?;
    Ok(IndexFileMeta {
        index_type: index_type.to_owned(),
        file_name,
        file_size,
        row_count: row_count as i64,
        deletion_ranges: None,
        external_path: None,
        unknown: Vec::new(),
    })
}

/// Deletes the files of the ledger whose names are unwanted, and leaves the others in it.
pub(super) async fn discard_some(files: &NewFiles, is_unwanted: impl Fn(&str) -> bool) {
    let (unwanted, wanted): (Vec<_>, Vec<_>) =
        files.keep().into_iter().partition(|path| path.filename().is_some_and(&is_unwanted));
    files.record(unwanted);
    files.discard().await;
    files.record(wanted);
}
