//! S3, and the services that speak its protocol.

use std::sync::Arc;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use object_store::aws::{AmazonS3Builder, AwsCredential, S3ConditionalPut};
use object_store::{PutMode, StaticCredentialProvider};
use url::Url;

use super::credentials::{Lent, lent_as};
use super::http::{Discreet, endpoint, retries};
use super::spelling::{
    S3_ACCESS_KEY, S3_ENDPOINT, S3_PATH_STYLE, S3_REGION, S3_SECRET_KEY, S3_TOKEN,
};
use crate::catalog::Options;
use crate::table::storage::{Creator, Storage};

/// The options that hold an access key, its secret and a session token.
pub type KeyOptions = [&'static str; 3];

const KEYS: KeyOptions = [S3_ACCESS_KEY, S3_SECRET_KEY, S3_TOKEN];

pub fn open(bucket: &str, options: &Options, lent: Option<Lent>) -> Result<Storage> {
    let mut builder = with_keys(KEYS, options, lent)?.unwrap_or_else(AmazonS3Builder::from_env);
    if let Some(region) = region(options, S3_REGION)? {
        builder = builder.with_region(region);
    }
    let in_host = flag(options, S3_PATH_STYLE)? == Some(false);
    let builder = at_bucket(builder, bucket, endpoint(options, S3_ENDPOINT)?, in_host)?;
    let store = Arc::new(builder.with_conditional_put(S3ConditionalPut::ETagMatch).build()?);
    let creator = Creator::new(store.clone(), PutMode::Create, "it ignores If-None-Match");
    Ok(Storage::over(store).creating_with(creator))
}

/// `None` if no keys are given or lent.
pub fn with_keys(
    names: KeyOptions,
    options: &Options,
    lent: Option<Lent>,
) -> Result<Option<AmazonS3Builder>> {
    let builder = AmazonS3Builder::new();
    if let Some(lent) = lent {
        return Ok(Some(builder.with_credentials(lent_as(lent, move |lent| keys(names, lent)))));
    }
    let keys = keys(names, options)?.map(StaticCredentialProvider::new);
    Ok(keys.map(|keys| builder.with_credentials(Arc::new(keys))))
}

fn keys(names: KeyOptions, options: &Options) -> Result<Option<AwsCredential>> {
    // These go into a header, where the client would panic on such a character.
    let is_unfit = |name: &&str| options.get(*name).is_some_and(|v| v.contains(char::is_control));
    if let Some(name) = names.into_iter().find(is_unfit) {
        return plan_err!("the option '{name}' holds a character that it cannot have");
    }
    match names.map(|name| options.get(name).cloned()) {
        [Some(key_id), Some(secret_key), token] => {
            Ok(Some(AwsCredential { key_id, secret_key, token: token.filter(|t| !t.is_empty()) }))
        }
        [None, None, None] => Ok(None),
        _ => plan_err!("give both '{}' and '{}', or neither", names[0], names[1]),
    }
}

pub fn region<'a>(options: &'a Options, key: &str) -> Result<Option<&'a str>> {
    let region = options.get(key).map(String::as_str);
    let fits = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    if !region.unwrap_or_default().chars().all(fits) {
        return plan_err!("the option '{key}' holds a character that it cannot have");
    }
    Ok(region)
}

pub fn flag(options: &Options, key: &str) -> Result<Option<bool>> {
    let value = options.get(key).map(|value| value.to_lowercase().parse());
    value.transpose().map_err(|_| plan_datafusion_err!("the option '{key}' must be true or false"))
}

/// `in_host` puts the bucket's name in front of the host's, unless that is an address.
pub fn at_bucket(
    builder: AmazonS3Builder,
    bucket: &str,
    endpoint: Option<Url>,
    in_host: bool,
) -> Result<AmazonS3Builder> {
    let builder =
        builder.with_bucket_name(bucket).with_retry(retries()).with_http_connector(Discreet);
    let Some(mut url) = endpoint else {
        return Ok(builder.with_virtual_hosted_style_request(in_host));
    };
    let host = url.domain().filter(|_| in_host).map(|domain| format!("{bucket}.{domain}"));
    if host.is_some() {
        let invalid =
            |_| plan_datafusion_err!("the bucket '{bucket}' cannot be part of a host name");
        url.set_host(host.as_deref()).map_err(invalid)?;
    }
    Ok(builder
        .with_virtual_hosted_style_request(host.is_some())
        .with_allow_http(url.scheme() == "http")
        .with_endpoint(url.as_str().trim_end_matches('/')))
}
