//! The folder `metadata`, in which Iceberg readers find the table.
//!
//! Each version is a file `v<N>.metadata.json`, made only if it is absent, and `version-hint.text`
//! names the last. Every other file of ours starts with the number of the version that it was made
//! for, and the [`Ledger`] of a version names those that it uses. `write::iceberg` decides what a
//! version holds.

use std::collections::{BTreeMap, HashSet};

use datafusion::common::Result;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::Table;
use super::storage::unless_missing;
use crate::datafile::checksum::check_against_name;
use crate::format::iceberg::manifest::ManifestFile;
use crate::format::iceberg::metadata::Summary;
use crate::format::paths::child;
use crate::format::schema::TableSchema;
use crate::format::snapshot::Snapshot;

const FOLDER: &str = "metadata";
const HINT: &str = "version-hint.text";
/// The table property that names the ledger. Java's versions lack it.
pub const LEDGER: &str = "paimon.ledger";

/// The latest version.
pub struct Head {
    pub number: i64,
    /// `None` if its file is damaged.
    pub summary: Option<Summary>,
    pub is_hinted: bool,
}

/// What a version was made from, and of. It saves the next writer from reading the manifests.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// The schema's id and a hash of it, since a fast-forward gives ids to other schemas.
    pub schema: (i64, u64),
    /// The snapshot's id and its delta list, since a rollback frees ids.
    pub snapshot: Option<(i64, String)>,
    /// With its size.
    pub list: Option<(String, u64)>,
    /// By a hash of what each lists.
    pub manifests: BTreeMap<u64, ManifestFile>,
    /// By the name of the data file. The oldest and largest come first.
    pub deletes: BTreeMap<String, Vec<DeleteFile>>,
}

#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct DeleteFile {
    pub name: String,
    pub rows: u64,
    pub size: u64,
}

impl Ledger {
    pub fn identity(snapshot: &Snapshot) -> (i64, String) {
        (snapshot.id, snapshot.delta_manifest_list.clone())
    }

    pub fn schema_identity(schema: &TableSchema) -> (i64, u64) {
        // A REST service gives these two otherwise than the schema's file does.
        let mut bare = TableSchema { time_millis: 0, ..schema.clone() };
        bare.options.remove("path");
        (schema.id, XxHash64::oneshot(0, &bare.to_json()))
    }

    /// The name and the size of each.
    fn files(&self) -> impl Iterator<Item = (&String, u64)> {
        let manifests =
            self.manifests.values().map(|manifest| (&manifest.name, manifest.length as u64));
        let deletes = self.deletes.values().flatten().map(|file| (&file.name, file.size));
        manifests.chain(deletes).chain(self.list.iter().map(|(name, size)| (name, *size)))
    }
}

/// The start of the name of a file that is made for a version.
pub fn name_prefix(version: i64, snapshot: Option<&Snapshot>) -> String {
    format!("{version}-s{}-", snapshot.map_or(0, |snapshot| snapshot.id))
}

/// The version and the snapshot that a file of ours was made for.
fn made_for(name: &str) -> Option<(i64, i64)> {
    let (version, rest) = name.split_once("-s")?;
    Some((version.parse().ok()?, rest.split_once('-')?.0.parse().ok()?))
}

fn version_of(name: &str) -> Option<i64> {
    name.strip_prefix('v')?.strip_suffix(".metadata.json")?.parse().ok()
}

pub struct IcebergFolder<'a>(&'a Table);

impl Table {
    /// `None` unless the table is shown to Iceberg readers. A branch never is.
    pub fn iceberg(&self) -> Option<IcebergFolder<'_>> {
        (self.config().iceberg && self.branch().is_none()).then_some(IcebergFolder(self))
    }

    /// All that lies in the folder, whoever wrote it.
    pub async fn iceberg_files(&self) -> Result<Vec<Path>> {
        let folder = IcebergFolder(self);
        folder.names().await?.iter().map(|name| folder.path(name)).collect()
    }
}

impl IcebergFolder<'_> {
    pub fn url(&self) -> String {
        self.0.storage().url_of(&self.0.folder(FOLDER))
    }

    pub fn path(&self, name: &str) -> Result<Path> {
        child(&self.0.folder(FOLDER), name)
    }

    fn version_path(&self, number: i64) -> Result<Path> {
        self.path(&format!("v{number}.metadata.json"))
    }

    async fn names(&self) -> Result<Vec<String>> {
        self.0.storage().files(&self.0.folder(FOLDER), "").await
    }

    /// The folder is listed only if the hint is of no use, or is not to be trusted.
    pub async fn head(&self, trusts_hint: bool) -> Result<Option<Head>> {
        let storage = self.0.storage();
        let parse = |bytes: &[u8]| {
            Ok(String::from_utf8_lossy(bytes).trim().parse::<u32>().ok().map(i64::from))
        };
        let hint = unless_missing(storage.read(&self.path(HINT)?, parse).await)?.flatten();
        if let Some(number) = hint.filter(|_| trusts_hint) {
            let next = self.version_path(number + 1)?;
            let (summary, has_next) =
                futures::try_join!(self.summary(number), storage.exists(&next))?;
            // After Java has written, our own later versions may be left.
            if !has_next && summary.as_ref().is_some_and(|it| it.properties.contains_key(LEDGER)) {
                return Ok(Some(Head { number, summary, is_hinted: true }));
            }
        }
        let last = self.names().await?.iter().filter_map(|name| version_of(name)).max();
        let Some(number) = last else { return Ok(None) };
        Ok(Some(Head { number, summary: self.summary(number).await?, is_hinted: hint == last }))
    }

    async fn summary(&self, number: i64) -> Result<Option<Summary>> {
        let (path, parse) =
            (self.version_path(number)?, |bytes: &[u8]| Ok(Summary::parse(bytes).ok()));
        Ok(unless_missing(self.0.storage().read(&path, parse).await)?.flatten())
    }

    /// `None` if the version is not ours, or its ledger is lost or damaged.
    pub async fn ledger(&self, summary: &Summary) -> Result<Option<Ledger>> {
        let Some(name) = summary.properties.get(LEDGER) else { return Ok(None) };
        let parse = |bytes: &[u8]| {
            let is_whole = check_against_name(name, bytes).is_ok();
            Ok(serde_json::from_slice(bytes).ok().filter(|_| is_whole))
        };
        Ok(unless_missing(self.0.storage().read(&self.path(name)?, parse).await)?.flatten())
    }

    /// Whether each of its files is there, at its size.
    pub async fn is_whole(&self, ledger: &Ledger) -> Result<bool> {
        let listing =
            self.0.store().list_with_delimiter(Some(&self.0.folder(FOLDER))).await?.objects;
        let stored: HashSet<_> =
            listing.iter().map(|file| (file.location.filename(), file.size)).collect();
        Ok(ledger.files().all(|(name, size)| stored.contains(&(Some(name), size))))
    }

    /// Returns false if another writer has made that version.
    pub async fn create_version(&self, number: i64, json: String) -> Result<bool> {
        self.0.storage().create(&self.version_path(number)?, json.into()).await
    }

    pub async fn write_hint(&self, number: i64) -> Result<()> {
        self.0.storage().put(&self.path(HINT)?, number.to_string().into()).await
    }

    /// The snapshot that readers see, whose files must stay even if it is not the latest.
    pub(super) async fn shown_snapshot(&self) -> Result<Option<i64>> {
        let summary = self.head(true).await?.and_then(|head| head.summary);
        Ok(summary.and_then(|summary| summary.current_snapshot_id).filter(|id| *id > 0))
    }

    /// The files that only versions of snapshots before `first_kept` use, and those that failed
    /// attempts at these versions have left. The latest version always stays.
    pub async fn garbage(&self, first_kept: i64) -> Result<Vec<Path>> {
        let names = self.names().await?;
        let head = self.head(true).await?.filter(|head| head.is_hinted);
        let Some(head) = head else { return Ok(Vec::new()) };
        let ours = names.iter().filter_map(|name| made_for(name));
        let kept = ours.filter(|(_, snapshot)| *snapshot >= first_kept).map(|(version, _)| version);
        let oldest = kept.fold(head.number, i64::min);
        let Some(summary) = self.summary(oldest).await? else { return Ok(Vec::new()) };
        let Some(ledger) = self.ledger(&summary).await? else { return Ok(Vec::new()) };
        // A later version uses only files of this one, and newer ones.
        let used: HashSet<_> =
            ledger.files().map(|(name, _)| name).chain(summary.properties.get(LEDGER)).collect();
        let is_garbage = |name: &&String| match (version_of(name), made_for(name)) {
            (Some(version), _) => version < oldest,
            (_, Some((version, _))) => version <= oldest && !used.contains(name),
            _ => name.ends_with(".avro"),
        };
        names.iter().filter(is_garbage).map(|name| self.path(name)).collect()
    }

    /// Deletes that [`garbage`](Self::garbage), and counts it.
    pub async fn expire(&self, first_kept: i64) -> Result<u64> {
        self.0.storage().delete(self.garbage(first_kept).await?).await
    }
}
