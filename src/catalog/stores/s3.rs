//! S3, and the services that speak its protocol.

use std::sync::{Arc, LazyLock};

use datafusion::common::{Result, not_impl_err, plan_datafusion_err, plan_err};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential, S3ConditionalPut};
use object_store::{PutMode, StaticCredentialProvider};
use regex::Regex;
use url::Url;

use super::credentials::{LentOptions, lent_as};
use super::http::{Discreet, endpoint, retries};
use super::spelling::{
    S3_ACCESS_KEY, S3_ENCRYPTION, S3_ENCRYPTION_KEY, S3_ENDPOINT, S3_PATH_STYLE, S3_PROFILE,
    S3_PROVIDERS, S3_REGION, S3_ROLE, S3_SECRET_KEY, S3_TLS, S3_TOKEN,
};
use crate::catalog::CatalogOptions;
use crate::table::storage::{Creator, Storage};

/// The options that hold an access key, its secret and a session token.
pub type KeyOptions = [&'static str; 3];

/// How the names of Hadoop's and AWS's classes start, for the credentials that we find too.
const KNOWN_PROVIDERS: [&str; 12] = [
    "Anonymous",
    "AssumedRole",
    "Container",
    "Default",
    "EC2Container",
    "EnvironmentVariable",
    "IAMInstance",
    "InstanceProfile",
    "Profile",
    "Simple",
    "Temporary",
    "WebIdentity",
];
const KEYS: KeyOptions = [S3_ACCESS_KEY, S3_SECRET_KEY, S3_TOKEN];

pub fn open(bucket: &str, options: &CatalogOptions, lent: Option<LentOptions>) -> Result<Storage> {
    let builder = encrypting(in_region(with_identity(options, lent)?, options)?, options)?;
    let in_host = flag(options, S3_PATH_STYLE)? == Some(false);
    let builder = at_bucket(builder, bucket, own_endpoint(options)?, in_host)?;
    let store = Arc::new(builder.with_conditional_put(S3ConditionalPut::ETagMatch).build()?);
    let creator = Creator::new(store.clone(), PutMode::Create, "it ignores If-None-Match");
    Ok(Storage::over(store).creating_with(creator))
}

/// As in Hadoop, an endpoint without a scheme is plain HTTP if TLS is switched off.
fn own_endpoint(options: &CatalogOptions) -> Result<Option<Url>> {
    match options.get(S3_ENDPOINT).filter(|host| !host.contains("://")) {
        Some(host) if flag(options, S3_TLS)? == Some(false) => {
            endpoint(&[(S3_ENDPOINT.to_owned(), format!("http://{host}"))].into(), S3_ENDPOINT)
        }
        _ => endpoint(options, S3_ENDPOINT),
    }
}

fn with_identity(options: &CatalogOptions, lent: Option<LentOptions>) -> Result<AmazonS3Builder> {
    let providers = options.get(S3_PROVIDERS).into_iter().flat_map(|classes| classes.split(','));
    let providers: Vec<_> = providers.filter_map(|class| class.trim().rsplit('.').next()).collect();
    let is_named = |kind: &str| providers.iter().any(|class| class.starts_with(kind));
    if lent.is_some() {
        return Ok(with_keys(KEYS, options, lent)?.unwrap_or_default());
    } else if !providers
        .iter()
        .all(|class| KNOWN_PROVIDERS.iter().any(|kind| class.starts_with(kind)))
    {
        return not_impl_err!(
            "the option '{S3_PROVIDERS}' names a Java class that cannot be called: give keys, a profile or a role"
        );
    } else if providers.len() == 1 && is_named("Anonymous") {
        return Ok(AmazonS3Builder::new().with_skip_signature(true));
    }
    let given = keys(KEYS, options)?;
    let ambient = std::env::var("AWS_PROFILE")
        .ok()
        .filter(|_| std::env::var_os("AWS_ACCESS_KEY_ID").is_none());
    let profile = options.get(S3_PROFILE).cloned();
    if given.is_some() && profile.is_some() {
        return plan_err!("give either '{S3_PROFILE}' or keys");
    }
    let profile = profile
        .or(ambient)
        .or_else(|| is_named("Profile").then(|| "default".into()))
        .filter(|_| given.is_none());
    if profile.is_none() && !options.contains_key(S3_ROLE) {
        return Ok(with_keys(KEYS, options, None)?.unwrap_or_else(AmazonS3Builder::from_env));
    }
    #[cfg(feature = "aws-profiles")]
    return {
        let builder =
            if given.is_some() { AmazonS3Builder::new() } else { AmazonS3Builder::from_env() };
        Ok(builder.with_credentials(super::aws_identity::provider(given, profile, options)?))
    };
    #[cfg(not(feature = "aws-profiles"))]
    not_impl_err!("AWS profiles and roles need a build with `--features aws-profiles`")
}

fn encrypting(builder: AmazonS3Builder, options: &CatalogOptions) -> Result<AmazonS3Builder> {
    let given = |key| options.get(key).filter(|value| !value.is_empty());
    let key = given(S3_ENCRYPTION_KEY);
    let method = match (given(S3_ENCRYPTION).map(|name| name.to_uppercase()).as_deref(), key) {
        (None, None) => return Ok(builder),
        (Some("SSE-C"), Some(key)) => return Ok(builder.with_ssec_encryption(key)),
        (Some("AES256" | "SSE-S3"), None) => "AES256",
        (Some("SSE-KMS"), _) => "aws:kms",
        (Some("DSSE-KMS"), _) => "aws:kms:dsse",
        _ => {
            return plan_err!(
                "the option '{S3_ENCRYPTION}' must be AES256 without '{S3_ENCRYPTION_KEY}', SSE-C with it, SSE-KMS or DSSE-KMS"
            );
        }
    };
    let builder = builder.with_config("aws_server_side_encryption".parse()?, method);
    Ok(match key {
        Some(key) => builder.with_config("aws_sse_kms_key_id".parse()?, key),
        None => builder,
    })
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
