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

const PREFIXES: [(&str, &str); 5] = [
    ("s3a.", "s3."),
    ("fs.s3a.", "s3."),
    ("gs.", "fs.gs."),
    ("azure.", "fs.azure."),
    ("fs.wasb.", "fs.azure."),
];
const ALIASES: [(&str, &str); 5] = [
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
            Self::S3 => {
                &[S3_ENDPOINT, S3_PATH_STYLE, S3_ACCESS_KEY, S3_SECRET_KEY, S3_TOKEN, S3_REGION]
            }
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

/// Whose option it is, and the one spelling that we look for.
pub fn option(key: &str) -> Option<(Cloud, String)> {
    let key = key.to_lowercase();
    let respelt =
        PREFIXES.iter().find_map(|(from, to)| Some(format!("{to}{}", key.strip_prefix(from)?)));
    let key = respelt.unwrap_or(key);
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
    if let Some(key) =
        all.keys().find(|key| key.contains("server-side-") || key.contains(".encryption"))
    {
        return not_impl_err!("the REST catalog asks for '{key}', which is not supported");
    }
    Ok(all.iter().filter_map(|(key, value)| Some((option(key)?.1, value.clone()))).collect())
}
