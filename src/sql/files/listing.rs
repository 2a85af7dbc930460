//! Finds the files that a path names. Nothing that could hold rows is passed over in silence.

use datafusion::common::parsers::CompressionTypeVariant as Compression;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use itertools::Itertools;
use object_store::{ObjectMeta, ObjectStoreExt};
use percent_encoding::percent_decode_str;
use url::Url;

use super::FileRequest;

const ENDINGS: &str = ".csv, .tsv, .json, .jsonl, .parquet or .arrow";
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Debug, PartialEq)]
pub struct FileListing {
    pub store: ObjectStoreUrl,
    /// DataFusion's name for the format of all the files.
    pub format: String,
    /// In the order of their paths. Empty files are left out.
    pub files: Vec<File>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub meta: ObjectMeta,
    /// Its path as the user would write it.
    pub name: String,
    pub extension: String,
    pub compression: Compression,
    /// From the folders named `key=value` that it lies in.
    pub partition: Vec<(String, Option<String>)>,
}

pub(super) async fn list(
    state: &SessionState,
    request: &FileRequest,
) -> Result<Option<FileListing>> {
    let mut all: Option<FileListing> = None;
    for path in &request.paths {
        match (&mut all, list_one(state, path, request.format).await?) {
            (Some(all), Some(more)) => all.files.extend(more.files),
            (_, first) => all = all.or(first),
        }
    }
    Ok(all)
}

async fn list_one(
    state: &SessionState,
    path: &str,
    format: Option<&str>,
) -> Result<Option<FileListing>> {
    let (base, glob) = split_glob(path);
    let url = url_of(base)?;
    let store = state.runtime_env().object_store(&url)?;
    if glob.is_none() && !url.is_collection() {
        match store.head(url.prefix()).await {
            Ok(meta) => {
                let file = File::new(meta, path, &[]).taken_for(format);
                return of_one_format(state, &url, vec![file]);
            }
            Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let pattern = glob.map(|glob| Pattern::new(glob.trim_end_matches('/'))).transpose();
    let pattern = pattern.map_err(|error| plan_datafusion_err!("'{path}' is no glob: {error}"))?;
    let folder = if base.is_empty() || base.ends_with('/') { "" } else { "/" };
    let mut files = Vec::new();
    let mut objects = store.list(Some(url.prefix()));
    while let Some(meta) = objects.try_next().await? {
        let steps = url.strip_prefix(&meta.location).into_iter().flatten().collect_vec();
        if let [folders @ .., _] = &steps[..]
            && is_named(&steps, pattern.as_ref())
        {
            let name = format!("{base}{folder}{}", steps.join("/"));
            files.push(File::new(meta.clone(), &name, folders));
        }
    }
    // A file such as `_SUCCESS` or `_manifest.json` is skipped, unless it has the others' format.
    let is_marked = |file: &File| file.meta.location.filename().is_some_and(|n| n.starts_with('_'));
    files.sort_by(|left, right| left.name.cmp(&right.name));
    files.retain(|file| !is_note(file) && (file.meta.size > 0 || file.is_readable(state)));
    let usual = files.iter().find(|file| !is_marked(file)).map(|file| file.format().to_owned());
    files.retain(|file| {
        !is_marked(file) || usual.as_ref().map_or(file.is_readable(state), |it| it == file.format())
    });
    // A stated format picks its files from a folder that holds others too.
    if let Some(format) = format {
        files.retain(|file| file.format() == format || !file.is_readable(state));
    }
    of_one_format(state, &url, files.into_iter().map(|file| file.taken_for(format)).collect())
}

/// Splits a path into a folder and a glob. A file such as `a [1].csv` that exists is no glob.
fn split_glob(path: &str) -> (&str, Option<&str>) {
    let is_plain = |path: &str| {
        !path.contains(['*', '?', '['])
            || ["http://", "https://"].iter().any(|scheme| path.starts_with(scheme))
            || std::path::Path::new(path).exists()
    };
    if is_plain(path) {
        return (path, None);
    }
    let mut ends = path.rmatch_indices('/').map(|(at, _)| at + 1);
    let (base, glob) = path.split_at(ends.find(|&end| is_plain(&path[..end])).unwrap_or(0));
    (base, Some(glob))
}

fn url_of(path: &str) -> Result<ListingTableUrl> {
    if Url::parse(path).is_ok() && !std::path::Path::new(path).is_absolute() {
        return ListingTableUrl::parse(path);
    }
    match Url::from_file_path(std::path::absolute(if path.is_empty() { "." } else { path })?) {
        Ok(url) => ListingTableUrl::parse(url),
        Err(()) => plan_err!("'{path}' is not a path"),
    }
}

/// Whether the glob matches a file, or a folder that the file lies in. A hidden file or folder
/// counts only if the glob spells its leading `.` or `_`.
fn is_named(steps: &[&str], pattern: Option<&Pattern>) -> bool {
    let is_asked_for =
        |mark| pattern.is_some_and(|glob| glob.as_str().split('/').any(|it| it.starts_with(mark)));
    let is_hidden = |(index, step): (usize, &&str)| {
        let is_plain_folder = index + 1 < steps.len() && !step.contains('=');
        step.starts_with('.') && !is_asked_for('.')
            || step.starts_with('_') && is_plain_folder && !is_asked_for('_')
    };
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let matches = |pattern: &Pattern| {
        (1..=steps.len()).any(|depth| pattern.matches_with(&steps[..depth].join("/"), options))
    };
    !steps.iter().enumerate().any(is_hidden) && pattern.is_none_or(matches)
}

fn is_note(file: &File) -> bool {
    let name = file.meta.location.filename().unwrap_or_default().to_lowercase();
    ["readme", "readme.txt", "license", "license.txt", "thumbs.db", "desktop.ini"].contains(&&*name)
        || ["md", "crc", "md5", "sha256"].contains(&&*file.extension)
}

fn of_one_format(
    state: &SessionState,
    url: &ListingTableUrl,
    mut files: Vec<File>,
) -> Result<Option<FileListing>> {
    let Some(first) = files.first() else { return Ok(None) };
    if let Some(file) = files.iter().find(|file| !file.is_readable(state)) {
        let others = if files.len() > 1 { "name the others with a glob, " } else { "" };
        return plan_err!(
            "cannot read '{}': its name must end in {ENDINGS}. \
             Rename or convert it, {others}or use CREATE EXTERNAL TABLE",
            file.name
        );
    }
    if let Some(other) = files.iter().find(|file| file.format() != first.format()) {
        return plan_err!(
            "'{}' and '{}' differ in format: name one kind with a glob, such as *.{}",
            first.name,
            other.name,
            first.extension
        );
    }
    let format = first.format().to_owned();
    files.retain(|file| file.meta.size > 0);
    Ok(Some(FileListing { store: url.object_store(), format, files }))
}

/// The extension and the compression of a name such as `a.csv.gz`.
pub fn endings_of(name: &str) -> (String, Compression) {
    let name = name.to_lowercase();
    let mut endings = name.split('.').skip(1).collect_vec();
    let compression = endings.last().and_then(|ending| ending.parse().ok());
    endings.truncate(endings.len() - usize::from(compression.is_some()));
    let extension = endings.last().copied().unwrap_or_default().to_owned();
    (extension, compression.unwrap_or(Compression::UNCOMPRESSED))
}

pub fn format_of(extension: &str) -> &str {
    match extension {
        "tsv" => "csv",
        "jsonl" | "ndjson" => "json",
        "feather" | "ipc" | "arrows" => "arrow",
        other => other,
    }
}

impl File {
    fn new(meta: ObjectMeta, name: &str, folders: &[&str]) -> Self {
        let (extension, compression) = endings_of(meta.location.filename().unwrap_or_default());
        let decoded = |text: &str| {
            percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), String::from)
        };
        let partition = folders
            .iter()
            .filter_map(|folder| folder.split_once('='))
            .map(|(key, value)| (decoded(key), (value != NULL_PARTITION).then(|| decoded(value))));
        Self { name: name.to_owned(), extension, compression, partition: partition.collect(), meta }
    }

    fn taken_for(self, format: Option<&str>) -> Self {
        match format.filter(|format| *format != self.format()) {
            Some(format) => Self { extension: format.to_owned(), ..self },
            None => self,
        }
    }

    fn format(&self) -> &str {
        format_of(&self.extension)
    }

    fn is_readable(&self, state: &SessionState) -> bool {
        state.get_file_format_factory(self.format()).is_some()
    }
}
