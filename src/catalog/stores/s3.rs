//! S3, and the services that speak its protocol.

use std::sync::{Arc, LazyLock};

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential, S3ConditionalPut};
use object_store::{PutMode, StaticCredentialProvider};
use regex::Regex;
use url::Url;

use super::credentials::{LentOptions, lent_as};
use super::http::{Discreet, endpoint, retries};
use super::spelling::{
    S3_ACCESS_KEY, S3_ENDPOINT, S3_PATH_STYLE, S3_REGION, S3_SECRET_KEY, S3_TOKEN,
};
use crate::catalog::CatalogOptions;
use crate::table::storage::{Creator, Storage};

/// The options that hold an access key, its secret and a session token.
pub type KeyOptions = [&'static str; 3];

const KEYS: KeyOptions = [S3_ACCESS_KEY, S3_SECRET_KEY, S3_TOKEN];

pub fn open(bucket: &str, options: &CatalogOptions, lent: Option<LentOptions>) -> Result<Storage> {
    let builder = with_keys(KEYS, options, lent)?.unwrap_or_else(AmazonS3Builder::from_env);
    let builder = in_region(builder, options)?;
    let in_host = flag(options, S3_PATH_STYLE)? == Some(false);
    let builder = at_bucket(builder, bucket, endpoint(options, S3_ENDPOINT)?, in_host)?;
    let store = Arc::new(builder.with_conditional_put(S3ConditionalPut::ETagMatch).build()?);
    let creator = Creator::new(store.clone(), PutMode::Create, "it ignores If-None-Match");
    Ok(Storage::over(store).creating_with(creator))
}

/// A request is signed for a region, and an endpoint refuses any but its own.
fn in_region(builder: AmazonS3Builder, options: &CatalogOptions) -> Result<AmazonS3Builder> {
    let from_env = || {
        let is_unset = builder.get_config_value(&AmazonS3ConfigKey::Region).is_none();
        let url = builder.get_config_value(&AmazonS3ConfigKey::Endpoint).filter(|_| is_unset)?;
        Url::parse(&url).ok()
    };
    let url = endpoint(options, S3_ENDPOINT)?.or_else(from_env);
    Ok(match region(options, S3_REGION)?.or(url.as_ref().and_then(region_of)) {
        Some(region) => builder.with_region(region),
        None => builder,
    })
}

/// `eu-west-2`, for `s3.eu-west-2.amazonaws.com` and for the other forms that AWS and its imitators
/// give a host. The last match counts, since a bucket's name may come first.
fn region_of(endpoint: &Url) -> Option<&str> {
    static REGION: LazyLock<Regex> = LazyLock::new(|| {
        let service = r"s3(?:-fips|-accesspoint|-object-lambda|-outposts)*(?:\.dualstack)?";
        Regex::new(&format!(r"^(?:.*\.)?{service}[.-]([a-z]{{2,4}}(?:-[a-z]+)+-\d+)\.")).unwrap()
    });
    Some(REGION.captures(endpoint.domain()?)?.get(1)?.as_str())
}

/// `None` if no keys are given or lent.
pub fn with_keys(
    names: KeyOptions,
    options: &CatalogOptions,
    lent: Option<LentOptions>,
) -> Result<Option<AmazonS3Builder>> {
    let builder = AmazonS3Builder::new();
    if let Some(lent) = lent {
        return Ok(Some(builder.with_credentials(lent_as(lent, move |lent| keys(names, lent)))));
    }
    let keys = keys(names, options)?.map(StaticCredentialProvider::new);
    Ok(keys.map(|keys| builder.with_credentials(Arc::new(keys))))
}

fn keys(names: KeyOptions, options: &CatalogOptions) -> Result<Option<AwsCredential>> {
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

pub fn region<'a>(options: &'a CatalogOptions, key: &str) -> Result<Option<&'a str>> {
    let region = options.get(key).map(String::as_str);
    let fits = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    if !region.unwrap_or_default().chars().all(fits) {
        return plan_err!("the option '{key}' holds a character that it cannot have");
    }
    Ok(region)
}

pub fn flag(options: &CatalogOptions, key: &str) -> Result<Option<bool>> {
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

#[cfg(test)]
mod tests {
    use super::*;

    /// No client is built, so nothing is sent.
    fn signing_region(builder: AmazonS3Builder, options: &[(&str, &str)]) -> Option<String> {
        let options = options.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        in_region(builder, &options.collect()).unwrap().get_config_value(&AmazonS3ConfigKey::Region)
    }

    #[test]
    fn the_endpoint_gives_the_region() {
        for (host, region) in [
            ("s3.eu-west-2.amazonaws.com", Some("eu-west-2")),
            ("https://S3-ap-southeast-1.amazonaws.com:443/", Some("ap-southeast-1")),
            ("s3.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("s3-fips.dualstack.us-gov-west-1.amazonaws.com", Some("us-gov-west-1")),
            ("s3-fips-us-gov-west-1.amazonaws.com", Some("us-gov-west-1")),
            ("bucket.vpce-1a-2b.s3.us-east-2.vpce.amazonaws.com", Some("us-east-2")),
            ("s3-my-own-1.s3.eu-north-1.amazonaws.com", Some("eu-north-1")),
            ("s3.us-west-004.backblazeb2.com", Some("us-west-004")),
            ("s3.amazonaws.com", None),
            ("s3-external-1.amazonaws.com", None),
            ("s3.example.com", None),
            ("http://127.0.0.1:9000", None),
        ] {
            let found = signing_region(AmazonS3Builder::new(), &[(S3_ENDPOINT, host)]);
            assert_eq!(found.as_deref(), region, "{host}");
        }
    }

    #[test]
    fn the_option_outranks_the_endpoint_and_that_the_environment() {
        let host = "https://s3.eu-west-2.amazonaws.com";
        let ambient = || AmazonS3Builder::new().with_region("us-west-1");
        let both = [(S3_ENDPOINT, host), (S3_REGION, "auto")];
        assert_eq!(signing_region(ambient(), &both).unwrap(), "auto");
        assert_eq!(signing_region(ambient(), &both[..1]).unwrap(), "eu-west-2");
        assert_eq!(signing_region(ambient().with_endpoint(host), &[]).unwrap(), "us-west-1");
        let only_endpoint = AmazonS3Builder::new().with_endpoint(host);
        assert_eq!(signing_region(only_endpoint, &[]).unwrap(), "eu-west-2");
    }
}
