//! Where a warehouse or table lies: a local folder, or a prefix in a bucket.

use std::path::{Component, PathBuf};
use std::sync::Arc;

use datafusion::common::{Result, not_impl_err, plan_datafusion_err, plan_err};
use object_store::path::Path;
use url::Url;

use super::credentials::LentOptions;
use super::others::StoresByOptions;
use super::{Cloud, oss, s3};
use crate::catalog::CatalogOptions;
use crate::table::storage::Storage;

pub struct StoreAddress {
    /// `None` for the local disk. On Azure the name is `container@host`.
    bucket: Option<(Cloud, String)>,
    pub root: Path,
}

impl StoreAddress {
    /// From a path or URL that a user gave.
    pub fn of_warehouse(warehouse: &str) -> Result<Self> {
        match warehouse.split_once("://") {
            Some(("file", _)) | None => Ok(Self { bucket: None, root: local_folder(warehouse)? }),
            Some((scheme, place)) => Self::in_cloud(scheme, place),
        }
    }

    /// From a path as Java prints it, in which nothing is escaped.
    pub fn of_table(path: &str) -> Result<Self> {
        let local = path.strip_prefix("file://").or(path.strip_prefix("file:")).unwrap_or(path);
        if local.starts_with('/') {
            let folders = local.split('/').filter(|folder| !folder.is_empty());
            return Ok(Self { bucket: None, root: Path::parse(itertools::join(folders, "/"))? });
        }
        match path.split_once("://") {
            Some((scheme, place)) => Self::in_cloud(scheme, place),
            None => plan_err!("the path '{path}' is neither absolute nor a URL"),
        }
    }

    fn in_cloud(scheme: &str, place: &str) -> Result<Self> {
        let Some(cloud) = Cloud::of_scheme(scheme) else {
            return not_impl_err!(
                "a warehouse on {scheme}:// is not supported: use a folder, s3://, oss://, gs:// or abfs://"
            );
        };
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let (form, names) = match cloud {
            Cloud::Azure => ("container@account.dfs.core.windows.net", 2),
            _ => ("bucket", 1),
        };
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
        };
        if bucket.split('@').count() != names || !bucket.split('@').all(is_name) {
            return plan_err!(
                "the warehouse must be {scheme}://{form}/path, with any keys in options"
            );
        }
        Ok(Self { bucket: Some((cloud, bucket.to_owned())), root: Path::parse(prefix)? })
    }

    pub fn cloud(&self) -> Option<Cloud> {
        self.bucket.as_ref().map(|(cloud, _)| *cloud)
    }

    /// As a URL.
    pub fn bucket(&self) -> Option<String> {
        self.bucket.as_ref().map(|(cloud, name)| format!("{}://{name}", cloud.scheme()))
    }

    /// Is the same in every process. Holds no secret, if the options were fit to open it.
    pub fn location(&self, options: &CatalogOptions) -> String {
        let endpoint = self.cloud().and_then(|cloud| options.get(cloud.options()[0]));
        let service = endpoint.map(|url| format!(" at {}", url.trim_end_matches('/')));
        let bucket = self.bucket().unwrap_or_else(|| "file://".to_owned());
        format!("{bucket}/{}{}", self.root, service.unwrap_or_default())
    }

    /// Credentials that are `lent` take the place of any in the options or the environment.
    pub fn open(&self, options: &CatalogOptions, lent: Option<LentOptions>) -> Result<Storage> {
        let mut storage = self.open_own(options, lent.clone())?;
        storage.bucket_url = self.bucket().unwrap_or_default();
        let (options, allows_disk) = (options.clone(), self.bucket.is_none());
        storage.other_stores = Some(Arc::new(StoresByOptions {
            options,
            lent,
            allows_disk,
            opened: Default::default(),
        }));
        Ok(storage)
    }

    fn open_own(&self, options: &CatalogOptions, lent: Option<LentOptions>) -> Result<Storage> {
        match &self.bucket {
            None => Ok(Storage::on_disk()),
            Some((Cloud::S3, bucket)) => s3::open(bucket, options, lent),
            Some((Cloud::Oss, bucket)) => oss::open(bucket, options, lent),
            #[cfg(feature = "gcs")]
            Some((Cloud::Gcs, bucket)) => super::gcs::open(bucket, options, lent),
            #[cfg(not(feature = "gcs"))]
            Some((Cloud::Gcs, _)) => not_impl_err!("gs:// needs a build with `--features gcs`"),
            #[cfg(feature = "azure")]
            Some((Cloud::Azure, bucket)) => super::azure::open(bucket, options, lent),
            #[cfg(not(feature = "azure"))]
            Some((Cloud::Azure, _)) => not_impl_err!("Azure needs a build with `--features azure`"),
        }
    }
}

/// Resolves links as far as the folder exists, which it need not do yet.
fn local_folder(warehouse: &str) -> Result<Path> {
    let invalid = || plan_datafusion_err!("the warehouse '{warehouse}' is not a valid local path");
    let given = match warehouse.starts_with("file:/") {
        true => Url::parse(warehouse)
            .ok()
            .and_then(|url| url.to_file_path().ok())
            .ok_or_else(invalid)?,
        false => PathBuf::from(warehouse),
    };
    let mut folder = PathBuf::new();
    for component in std::path::absolute(given)?.components() {
        if component == Component::ParentDir {
            folder.pop();
        } else {
            folder.push(component);
            folder = folder.canonicalize().unwrap_or(folder);
        }
    }
    if folder.is_file() {
        return plan_err!("the warehouse '{warehouse}' is a file, not a folder");
    }
    Path::from_absolute_path(folder).map_err(|_| invalid())
}
