//! Alibaba Cloud's OSS, through its S3-compatible API.
//!
//! It wants the bucket in the host name. It has no If-None-Match for a put, but a header of its
//! own.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use object_store::aws::S3ConditionalPut;
use object_store::{ClientOptions, HeaderMap, HeaderValue, PutMode};
use url::Url;

use super::credentials::LentOptions;
use super::http::endpoint;
use super::s3::{KeyOptions, at_bucket, flag, region, with_keys};
use super::spelling::{
    OSS_ACCESS_KEY, OSS_ENDPOINT, OSS_PATH_STYLE, OSS_REGION, OSS_SECRET_KEY, OSS_TOKEN,
};
use crate::catalog::CatalogOptions;
use crate::table::storage::{Creator, Storage};

const KEYS: KeyOptions = [OSS_ACCESS_KEY, OSS_SECRET_KEY, OSS_TOKEN];

pub fn open(bucket: &str, options: &CatalogOptions, lent: Option<LentOptions>) -> Result<Storage> {
    let (Some(url), Some(mut builder)) =
        (endpoint(options, OSS_ENDPOINT)?, with_keys(KEYS, options, lent)?)
    else {
        return plan_err!(
            "oss:// needs the options '{OSS_ENDPOINT}', '{OSS_ACCESS_KEY}' and '{OSS_SECRET_KEY}'"
        );
    };
    if let Some(region) = region(options, OSS_REGION)?.or(region_of(&url)) {
        builder = builder.with_region(region);
    }
    let forbidding = ClientOptions::new()
        .with_allow_http(url.scheme() == "http")
        .with_default_headers(forbid_overwrite());
    let in_host = flag(options, OSS_PATH_STYLE)? != Some(true);
    let builder = at_bucket(builder, bucket, Some(url), in_host)?
        .with_conditional_put(S3ConditionalPut::Disabled);
    let creator = Creator::new(
        Arc::new(builder.clone().with_client_options(forbidding).build()?),
        PutMode::Overwrite,
        "it ignores x-oss-forbid-overwrite, as OSS does in a bucket that has ever had versioning",
    );
    Ok(Storage::over(Arc::new(builder.build()?)).creating_with(creator))
}

fn forbid_overwrite() -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert("x-oss-forbid-overwrite", HeaderValue::from_static("true"));
    headers
}

/// `cn-hangzhou`, for `oss-cn-hangzhou.aliyuncs.com` or `oss-cn-hangzhou-internal.aliyuncs.com`.
fn region_of(endpoint: &Url) -> Option<&str> {
    let region = endpoint.domain()?.split('.').find_map(|label| label.strip_prefix("oss-"))?;
    Some(region.trim_end_matches("-internal"))
}
