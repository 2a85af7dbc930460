//! The names of the stores' options, and the other spellings that Java accepts for them.

use datafusion::common::{Result, not_impl_err};

use super::Cloud;
use crate::catalog::CatalogOptions;

pub const S3_ENDPOINT: &str = "s3.endpoint";
pub const S3_PATH_STYLE: &str = "s3.path.style.access";
pub const S3_ACCESS_KEY: &str = "s3.access-key";
pub const S3_SECRET_KEY: &str = "s3.secret-key";
pub const S3_TOKEN: &str = "s3.session.token";
pub const S3_REGION: &str = "s3.region";

pub const S3_TLS: &str = "s3.connection.ssl.enabled";
pub const S3_PROVIDERS: &str = "s3.aws.credentials.provider";
pub const S3_PROFILE: &str = "s3.profile";
pub const S3_ROLE: &str = "s3.assumed.role.arn";
pub const S3_ROLE_SESSION: &str = "s3.assumed.role.session.name";
pub const S3_ROLE_EXTERNAL_ID: &str = "s3.assumed.role.external.id";
pub const S3_ROLE_ENDPOINT: &str = "s3.assumed.role.sts.endpoint";
pub const S3_ROLE_REGION: &str = "s3.assumed.role.sts.endpoint.region";
pub const S3_ENCRYPTION: &str = "s3.encryption.algorithm";
pub const S3_ENCRYPTION_KEY: &str = "s3.encryption.key";

pub const OSS_ENDPOINT: &str = "fs.oss.endpoint";
pub const OSS_PATH_STYLE: &str = "fs.oss.sld.enabled";
pub const OSS_ACCESS_KEY: &str = "fs.oss.accessKeyId";
pub const OSS_SECRET_KEY: &str = "fs.oss.accessKeySecret";
pub const OSS_TOKEN: &str = "fs.oss.securityToken";
pub const OSS_REGION: &str = "fs.oss.region";

pub const GCS_ENDPOINT: &str = "fs.gs.storage.root.url";
pub const GCS_AUTH: &str = "fs.gs.auth.type";
pub const GCS_KEY_FILE: &str = "fs.gs.auth.service.account.json.keyfile";

pub const AZURE_ENDPOINT: &str = "fs.azure.abfs.endpoint";
/// This and the next may be followed by the host of the account that they are for.
pub const AZURE_KEY: &str = "fs.azure.account.key";
pub const AZURE_FIXED_SAS: &str = "fs.azure.sas.fixed.token";
/// Followed by a container and the host of its account.
pub const AZURE_SAS_PREFIX: &str = "fs.azure.sas.";

const PREFIXES: [(&str, &str); 6] = [
    ("hadoop.fs.s3a.", "s3."),
    ("s3a.", "s3."),
    ("fs.s3a.", "s3."),
    ("gs.", "fs.gs."),
    ("azure.", "fs.azure."),
    ("fs.wasb.", "fs.azure."),
];
const ALIASES: [(&str, &str); 7] = [
    ("s3.server-side-encryption-algorithm", S3_ENCRYPTION),
    ("s3.server-side-encryption.key", S3_ENCRYPTION_KEY),
    ("s3.access.key", S3_ACCESS_KEY),
    ("s3.secret.key", S3_SECRET_KEY),
    ("s3.session-token", S3_TOKEN),
    ("s3.path-style-access", S3_PATH_STYLE),
    ("s3.endpoint.region", S3_REGION),
];

impl Cloud {
    /// The endpoint comes first.
    pub fn options(self) -> &'static [&'static str] {
        match self {
            Self::S3 => &[
                S3_ENDPOINT,
                S3_PATH_STYLE,
                S3_ACCESS_KEY,
                S3_SECRET_KEY,
                S3_TOKEN,
                S3_REGION,
                S3_TLS,
                S3_PROVIDERS,
                S3_PROFILE,
                S3_ROLE,
                S3_ROLE_SESSION,
                S3_ROLE_EXTERNAL_ID,
                S3_ROLE_ENDPOINT,
                S3_ROLE_REGION,
                S3_ENCRYPTION,
                S3_ENCRYPTION_KEY,
            ],
            Self::Oss => &[
                OSS_ENDPOINT,
                OSS_PATH_STYLE,
                OSS_ACCESS_KEY,
                OSS_SECRET_KEY,
                OSS_TOKEN,
                OSS_REGION,
            ],
            Self::Gcs => &[GCS_ENDPOINT, GCS_AUTH, GCS_KEY_FILE],
            Self::Azure => &[AZURE_ENDPOINT, AZURE_KEY, AZURE_FIXED_SAS],
        }
    }
}

/// How Hadoop's clients name their pools, buffers, retries and caches, after the store's prefix.
const TUNING: [&str; 24] = [
    "assumed.role.credentials.provider",
    "assumed.role.session.duration",
    "attempts.",
    "block.size",
    "buffer.dir",
    "change.detection.",
    "committer.",
    "connection.",
    "directory.marker.",
    "executor.",
    "experimental.",
    "fast.upload",
    "impl",
    "input.",
    "list.version",
    "max.total.tasks",
    "multiobjectdelete.",
    "multipart.",
    "paging.",
    "prefetch.",
    "readahead.",
    "retry.",
    "socket.",
    "threads.",
];

fn with_usual_prefix(key: &str) -> String {
    let key = key.to_lowercase();
    PREFIXES
        .iter()
        .find_map(|(from, to)| Some(format!("{to}{}", key.strip_prefix(from)?)))
        .unwrap_or(key)
}

/// Whether it is one of Hadoop's options that only tune its client, and that can be passed over.
pub fn only_tunes(key: &str) -> bool {
    let key = with_usual_prefix(key);
    let own = ["s3.", "fs.oss.", "fs.gs.", "fs.azure."]
        .iter()
        .find_map(|prefix| key.strip_prefix(prefix));
    own.is_some_and(|own| TUNING.iter().any(|start| own.starts_with(start)))
}

/// Whose option it is, and the one spelling that we look for.
pub fn option(key: &str) -> Option<(Cloud, String)> {
    let key = with_usual_prefix(key);
    let key = ALIASES.iter().find(|alias| alias.0 == key).map_or(key.as_str(), |alias| alias.1);
    for cloud in Cloud::ALL {
        if let Some(known) = cloud.options().iter().find(|known| known.eq_ignore_ascii_case(key)) {
            return Some((cloud, (*known).to_owned()));
        }
    }
    // An account has two hosts, and we use that of its blobs.
    let key = key.replace(".dfs.", ".blob.");
    let is_secret = key.starts_with(&format!("{AZURE_KEY}.")) || key.starts_with(AZURE_SAS_PREFIX);
    (is_secret && key.contains(".blob.")).then_some((Cloud::Azure, key))
}

/// Picks ours from the options of a service, which also has some for other clients.
pub fn options_among(all: &CatalogOptions) -> Result<CatalogOptions> {
    if let Some(key) = all.keys().find(|key| {
        (key.contains("server-side-") || key.contains(".encryption")) && option(key).is_none()
    }) {
        return not_impl_err!("the REST catalog asks for '{key}', which is not supported");
    }
    Ok(all.iter().filter_map(|(key, value)| Some((option(key)?.1, value.clone()))).collect())
}
