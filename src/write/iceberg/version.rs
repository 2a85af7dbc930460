//! Writes the files of the next version, and publishes it.

use std::collections::{BTreeMap, HashMap};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::execution::TaskContext;
use itertools::Itertools;
use roaring::RoaringBitmap;
use twox_hash::XxHash64;

use super::hidden::{self, Change};
use crate::datafile::checksum::name_suffix;
use crate::datafile::position_deletes;
use crate::datafile::write::NewFiles;
use crate::format::iceberg::manifest::{
    Content, DELETED_PATH_ID, Entry, ManifestFile, encode_list,
};
use crate::format::iceberg::metadata::Version;
use crate::format::manifest::DataFileMeta;
use crate::format::options::TableConfig;
use crate::format::paths::child;
use crate::format::schema_change::merges_differently;
use crate::format::snapshot::Snapshot;
use crate::format::stats::ColumnStats;
use crate::format::types::DataField;
use crate::read;
use crate::table::iceberg::{DeleteFile, Head, IcebergFolder, LEDGER, Ledger, name_prefix};
use crate::table::split::Split;
use crate::table::storage::{concurrently, unless_missing};
use crate::table::{AllFiles, Table};
use crate::write::parallel::{run_at_most, usual_width};

/// One file in about so many ends a manifest. Its name decides that, so that a new or removed file
/// changes only its own manifest.
const FILES_PER_MANIFEST: u64 = 256;

/// A data file with its bucket and its URL.
struct ShownFile<'a> {
    split: &'a Split,
    meta: &'a DataFileMeta,
    url: String,
}

pub struct NextVersion<'a> {
    table: &'a Table,
    folder: &'a IcebergFolder<'a>,
    context: &'a Arc<TaskContext>,
    head: Option<Head>,
    /// That of the head, unless there is nothing to build on.
    base: Option<Ledger>,
    files: NewFiles,
    prefix: String,
}

impl<'a> NextVersion<'a> {
    /// Unless it `is_trusting`, it lists the folder to find the head and to check its files.
    pub async fn after_head(
        table: &'a Table,
        folder: &'a IcebergFolder<'a>,
        is_trusting: bool,
        context: &'a Arc<TaskContext>,
    ) -> Result<Self> {
        let head = folder.head(is_trusting).await?;
        // Every path changes when a table is renamed or copied.
        let location = table.storage().url_of(table.root());
        let mut base = match head.as_ref().and_then(|head| head.summary.as_ref()) {
            Some(summary) if summary.location == location => folder.ledger(summary).await?,
            _ => None,
        };
        if let Some(ledger) = base.as_ref().filter(|_| !is_trusting)
            && !folder.is_whole(ledger).await?
        {
            base = None;
        }
        Ok(Self {
            table,
            folder,
            context,
            head,
            base,
            files: table.new_files(),
            prefix: String::new(),
        })
    }

    /// Whether the head shows this snapshot, under the table's schema.
    pub fn follows(&self, snapshot: Option<(i64, String)>) -> bool {
        self.base.as_ref().is_some_and(|base| {
            base.snapshot == snapshot && base.schema == Ledger::schema_identity(self.table.schema())
        })
    }

    /// A crash may have come between the head and its hint.
    pub async fn keep_head(self) -> Result<()> {
        match self.head.filter(|head| !head.is_hinted) {
            Some(head) => self.folder.write_hint(head.number).await,
            None => Ok(()),
        }
    }

    /// The buckets that the head shows, if their hidden rows can be built on.
    pub async fn shown_splits(&self) -> Result<Option<Vec<Split>>> {
        let table = self.table;
        let Some(Ledger { snapshot: Some(shown), schema: identity, .. }) = &self.base else {
            return Ok(None);
        };
        let snapshot =
            table.find_snapshot(shown.0).await?.filter(|it| Ledger::identity(it) == *shown);
        let Some((snapshot, schema)) =
            snapshot.zip(unless_missing(table.schema_at(identity.0).await)?)
        else {
            return Ok(None);
        };
        let keys = |fields: Vec<DataField>| {
            fields.into_iter().map(|it| (it.id, it.data_type)).collect_vec()
        };
        if Ledger::schema_identity(&schema) != *identity
            || keys(schema.key_fields()) != keys(table.schema().key_fields())
            || merges_differently(table.schema(), &TableConfig::parse(&schema)?, table.config())
        {
            return Ok(None);
        }
        let stored = unless_missing(table.splits_as_stored(Some(&snapshot), &AllFiles).await)?;
        Ok(stored.filter(|(_, mixed)| mixed.is_empty()).map(|(splits, _)| splits))
    }

    /// Returns false if another writer has made the version.
    pub async fn publish(
        mut self,
        snapshot: Option<&Snapshot>,
        splits: &[Split],
        shown: Option<Vec<Split>>,
    ) -> Result<bool> {
        let number = self.head.as_ref().map_or(1, |head| head.number + 1);
        self.prefix = name_prefix(number, snapshot);
        let mut json = self.write(number, snapshot, splits, shown.as_deref()).await;
        if json.is_err() && shown.is_some() {
            // A file that only the head uses may be lost or damaged, and none is needed to start
            // over.
            self.files.discard().await;
            json = self.write(number, snapshot, splits, None).await;
        }
        let json = self.files.or_discard(json).await?;
        // If the outcome is unknown the files must stay. Expiry finds them otherwise.
        let paths = self.files.keep();
        if !self.folder.create_version(number, json).await? {
            return self.table.storage().delete(paths).await.map(|_| false);
        }
        self.folder.write_hint(number).await.map(|()| true)
    }

    /// Returns the text of the metadata file.
    async fn write(
        &self,
        number: i64,
        snapshot: Option<&Snapshot>,
        splits: &[Split],
        shown: Option<&[Split]>,
    ) -> Result<String> {
        let (table, summary) =
            (self.table, self.head.as_ref().and_then(|head| head.summary.as_ref()));
        let sequence_number = summary.map_or(number, |summary| summary.last_sequence_number + 1);
        let nothing = Ledger::default();
        let base = self.base.as_ref().filter(|_| shown.is_some()).unwrap_or(&nothing);
        let mut ledger = Ledger {
            schema: Ledger::schema_identity(table.schema()),
            snapshot: snapshot.map(Ledger::identity),
            ..Ledger::default()
        };
        let files = self.shown_files(splits)?;
        ledger.deletes = self.deletes(base, &files, splits, shown.unwrap_or_default()).await?;
        let ids = (snapshot.map_or(0, |snapshot| snapshot.id), sequence_number);
        let ends = |file: &ShownFile| hash(&file.meta.file_name).is_multiple_of(FILES_PER_MANIFEST);
        let mut writes = Vec::new();
        for chunk in files.split_inclusive(ends) {
            writes.push(self.manifests(base, &ledger, chunk, ids));
        }
        let manifests = concurrently(writes).await?.concat();
        let listed = manifests.iter().map(|(_, manifest)| manifest.clone()).collect_vec();
        ledger.manifests = manifests.into_iter().collect();
        if snapshot.is_some() {
            let list = encode_list(&listed, &self.folder.url(), table.schema())?;
            let size = list.len() as u64;
            ledger.list = Some((self.put(self.new_name("-list.avro"), list).await?, size));
        }
        let bytes = serde_json::to_vec(&ledger).map_err(|error| exec_datafusion_err!("{error}"))?;
        let ledger_name =
            self.put(self.new_name(&format!("-ledger{}", name_suffix(&bytes))), bytes).await?;
        let version = Version {
            table_uuid: summary
                .map_or_else(|| table.environment().uuid().to_string(), |it| it.table_uuid.clone()),
            location: &table.storage().url_of(table.root()),
            sequence_number,
            time_millis: table.environment().now_millis(),
            schema: table.schema(),
            snapshot: snapshot.zip(ledger.list.map(|(name, _)| self.url(&name))),
            manifests: &listed,
            // An Iceberg engine's clean-up would delete Paimon's files.
            properties: [(LEDGER, ledger_name), ("gc.enabled", "false".to_owned())].into(),
        };
        Ok(version.to_json())
    }

    fn shown_files<'s>(&self, splits: &'s [Split]) -> Result<Vec<ShownFile<'s>>> {
        let groups = splits
            .iter()
            .flat_map(|split| split.groups.iter().map(move |group| (split, &*group.key_file)));
        let shown = groups.map(|(split, meta)| {
            let own = self.table.storage().url_of(&child(&split.directory, &meta.file_name)?);
            Ok(ShownFile { split, meta, url: meta.external_path.clone().unwrap_or(own) })
        });
        shown.collect()
    }

    /// The delete files of each data file that has any.
    async fn deletes(
        &self,
        base: &Ledger,
        files: &[ShownFile<'_>],
        splits: &[Split],
        shown: &[Split],
    ) -> Result<BTreeMap<String, Vec<DeleteFile>>> {
        let shown: HashMap<_, _> = shown.iter().map(|split| (&split.id, &split.groups)).collect();
        let mut merges = Vec::new();
        for split in splits.iter().filter(|split| shown.get(&split.id) != Some(&&split.groups)) {
            let old = shown.get(&split.id).map_or_else(Vec::new, |groups| groups.to_vec());
            merges.push(hidden::changes(
                self.table.clone(),
                old,
                split.clone(),
                Arc::clone(self.context),
            ));
        }
        let changes = run_at_most(usual_width(self.context), merges).await?;
        let urls: HashMap<_, _> =
            files.iter().map(|file| (&file.meta.file_name, &file.url)).collect();
        let mut deletes = base.deletes.clone();
        deletes.retain(|data_file, _| urls.contains_key(data_file));
        let mut writes = Vec::new();
        for change in changes.into_iter().flatten() {
            let (earlier, url) = (deletes.remove(&change.data_file), urls[&change.data_file]);
            writes.push(self.apply(change, earlier.unwrap_or_default(), url));
        }
        deletes.extend(concurrently(writes).await?);
        Ok(deletes)
    }

    /// A new file takes in those before it that are not much larger. That keeps them few, and yet
    /// writes each position only a few times.
    async fn apply(
        &self,
        change: Change,
        mut files: Vec<DeleteFile>,
        data_url: &str,
    ) -> Result<(String, Vec<DeleteFile>)> {
        let Change { data_file, mut hidden, revived } = change;
        while let Some(last) =
            files.pop_if(|last| !revived.is_empty() || last.rows <= 2 * hidden.len())
        {
            let decode = |bytes: &[u8]| position_deletes::decode(&last.name, bytes);
            let earlier: RoaringBitmap =
                self.table.storage().read(&self.folder.path(&last.name)?, decode).await?;
            hidden |= earlier - &revived;
        }
        if !hidden.is_empty() {
            let (suffix, bytes) = position_deletes::encode(data_url, &hidden)?;
            let (rows, size) = (hidden.len(), bytes.len() as u64);
            files.push(DeleteFile {
                name: self.put(self.new_name(&format!("-deletes{suffix}")), bytes).await?,
                rows,
                size,
            });
        }
        Ok((data_file, files))
    }

    /// The manifest of some data files and that of their deletes, each with the hash of what it
    /// lists.
    async fn manifests(
        &self,
        base: &Ledger,
        new: &Ledger,
        files: &[ShownFile<'_>],
        ids: (i64, i64),
    ) -> Result<Vec<(u64, ManifestFile)>> {
        let key = hash(&(new.schema, files.iter().map(|file| &file.url).collect_vec()));
        let data = match base.manifests.get(&key) {
            Some(same) => same.clone(),
            None => self.put_manifest(Content::Data, &self.data_entries(files).await?, ids).await?,
        };
        let mut entries = Vec::new();
        for file in files {
            let url = ScalarValue::from(file.url.as_str());
            let stats = ColumnStats { min: url.clone(), max: url, null_count: None };
            entries.extend(new.deletes.get(&file.meta.file_name).into_iter().flatten().map(
                |deletes| Entry {
                    url: self.url(&deletes.name),
                    partition: &file.split.id.partition,
                    rows: deletes.rows as i64,
                    size: deletes.size as i64,
                    stats: vec![(DELETED_PATH_ID, stats.clone())],
                },
            ));
        }
        // Deletes must not be older than the manifest of their data files.
        let deletes_key = hash(&(&data.name, entries.iter().map(|entry| &entry.url).collect_vec()));
        let deletes = match base.manifests.get(&deletes_key) {
            _ if entries.is_empty() => return Ok(vec![(key, data)]),
            Some(same) => same.clone(),
            None => self.put_manifest(Content::Deletes, &entries, ids).await?,
        };
        Ok(vec![(key, data), (deletes_key, deletes)])
    }

    async fn data_entries<'s>(&self, files: &[ShownFile<'s>]) -> Result<Vec<Entry<'s>>> {
        let mut entries = Vec::new();
        for ShownFile { split, meta, url } in files {
            let schema = self.table.schema_at(meta.schema_id).await?;
            let stats = self.table.schema().fields.iter().filter_map(|field| {
                let stored =
                    schema.field_by_id(field.id).filter(|it| !it.data_type.kind.is_nested())?;
                let ColumnStats { min, max, null_count } =
                    read::stored_stats(meta, &schema, stored)?;
                let kind = field.data_type.to_arrow();
                Some((
                    field.id,
                    ColumnStats {
                        min: min.cast_to(&kind).ok()?,
                        max: max.cast_to(&kind).ok()?,
                        null_count,
                    },
                ))
            });
            let (partition, rows, size) = (&split.id.partition, meta.row_count, meta.file_size);
            entries.push(Entry { url: url.clone(), partition, rows, size, stats: stats.collect() });
        }
        Ok(entries)
    }

    async fn put_manifest(
        &self,
        content: Content,
        entries: &[Entry<'_>],
        ids: (i64, i64),
    ) -> Result<ManifestFile> {
        let (manifest, bytes) = ManifestFile::encode(
            self.new_name("-manifest.avro"),
            content,
            ids,
            entries,
            self.table.schema(),
        )?;
        self.put(manifest.name.clone(), bytes).await.map(|_| manifest)
    }

    fn new_name(&self, suffix: &str) -> String {
        format!("{}{}{suffix}", self.prefix, self.table.environment().uuid().simple())
    }

    fn url(&self, name: &str) -> String {
        format!("{}/{name}", self.folder.url())
    }

    async fn put(&self, name: String, bytes: Vec<u8>) -> Result<String> {
        self.files.put(self.folder.path(&name)?, bytes).await.map(|()| name)
    }
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = XxHash64::with_seed(0);
    value.hash(&mut hasher);
    hasher.finish()
}
