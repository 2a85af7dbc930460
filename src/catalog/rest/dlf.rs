//! Signs requests for Alibaba Cloud's DLF (`DLFAuthProvider`). Its endpoints inside a private
//! network take one kind of signature, and its public ones another.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Utc};
use datafusion::common::{Result, exec_datafusion_err, not_impl_err, plan_err};
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use md5::{Digest, Md5};
use percent_encoding::percent_decode_str;
use regex::Regex;
use reqwest::Request;
use reqwest::header::{HeaderName, HeaderValue};
use sha1::Sha1;
use sha2::Sha256;

use super::dlf_keys::{DlfKeys, KeySource};
use crate::catalog::CatalogOptions;

const REGION: &str = "dlf.region";
const ALGORITHM: &str = "dlf.signing-algorithm";
pub const OSS_ENDPOINT: &str = "dlf.oss-endpoint";
pub const OPTIONS: [&str; 3] = [REGION, ALGORITHM, OSS_ENDPOINT];

const JSON: &str = "application/json";
const UNSIGNED: &str = "UNSIGNED-PAYLOAD";

type Headers = BTreeMap<&'static str, String>;

pub(super) struct DlfSigner {
    pub keys: KeySource,
    /// `None` for a public endpoint, whose signature names no region.
    region: Option<String>,
}

impl DlfSigner {
    pub fn new(options: &CatalogOptions, uri: &str) -> Result<Self> {
        static IN_URI: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?:pre-)?([a-z]+-[a-z]+(?:-\d+)?)").expect("the pattern is valid")
        });
        let by_uri = if uri.contains("dlfnext") { "openapi" } else { "default" };
        let in_uri = || Some(IN_URI.captures(uri)?[1].to_owned());
        let region = match options.get(ALGORITHM).map_or(by_uri, String::as_str) {
            "openapi" => None,
            "default" => match options.get(REGION).cloned().or_else(in_uri) {
                None => return plan_err!("'token.provider' = 'dlf' needs the option '{REGION}'"),
                region => region,
            },
            _ => return not_impl_err!("the option '{ALGORITHM}' must be 'default' or 'openapi'"),
        };
        Ok(Self { keys: KeySource::new(options)?, region })
    }

    /// `path` is that of the request without what the service's address has in front.
    pub fn sign(
        &self,
        request: &mut Request,
        path: &str,
        keys: &DlfKeys,
        now: DateTime<Utc>,
    ) -> Result<()> {
        let mut headers = Headers::new();
        if let Some(body) = request.body().and_then(|body| body.as_bytes()) {
            headers.insert("content-md5", BASE64_STANDARD.encode(Md5::digest(body)));
            headers.insert("content-type", JSON.into());
        }
        let target = (request.method().as_str(), path, request.url().query());
        let authorization = match &self.region {
            Some(region) => in_region(region, target, keys, now, &mut headers),
            None => public(target, keys, now, &mut headers),
        };
        headers.insert("authorization", authorization);
        for (name, text) in headers {
            let unfit = |_| {
                exec_datafusion_err!(
                    "the keys or the region of DLF hold a character that they cannot have"
                )
            };
            let mut value = HeaderValue::from_str(&text).map_err(unfit)?;
            value.set_sensitive(true);
            request.headers_mut().insert(HeaderName::from_static(name), value);
        }
        Ok(())
    }
}

/// A method, a path, and a query of at most one parameter.
type RequestTarget<'a> = (&'a str, &'a str, Option<&'a str>);

fn in_region(
    region: &str,
    (method, path, query): RequestTarget,
    keys: &DlfKeys,
    now: DateTime<Utc>,
    headers: &mut Headers,
) -> String {
    let (time, day) = (now.format("%Y%m%dT%H%M%SZ").to_string(), now.format("%Y%m%d").to_string());
    headers.extend([
        ("x-dlf-content-sha256", UNSIGNED.into()),
        ("x-dlf-date", time.clone()),
        ("x-dlf-version", "v1".into()),
    ]);
    headers.extend(keys.security_token.clone().map(|token| ("x-dlf-security-token", token)));
    let query = query.unwrap_or_default().trim_end_matches('=');
    let request = format!("{method}\n{path}\n{query}\n{}{UNSIGNED}", lines(headers, ""));
    let scope = [day.as_str(), region, "DlfNext", "aliyun_v4_request"];
    let signed = format!(
        "DLF4-HMAC-SHA256\n{time}\n{}\n{}",
        scope.join("/"),
        hex::encode(Sha256::digest(request))
    );
    let key = format!("aliyun_v4{}", keys.access_key_secret).into_bytes();
    let signature = scope
        .into_iter()
        .chain([signed.as_str()])
        .fold(key, |key, text| hmac::<Sha256>(&key, text));
    format!(
        "DLF4-HMAC-SHA256 Credential={}/{},Signature={}",
        keys.access_key_id,
        scope.join("/"),
        hex::encode(signature)
    )
}

fn public(
    (method, path, query): RequestTarget,
    keys: &DlfKeys,
    now: DateTime<Utc>,
    headers: &mut Headers,
) -> String {
    headers.extend([
        ("accept", JSON.into()),
        ("date", now.format("%a, %d %b %Y %H:%M:%S GMT").to_string()),
        ("x-acs-signature-method", "HMAC-SHA1".into()),
        ("x-acs-signature-nonce", uuid::Uuid::new_v4().to_string()),
        ("x-acs-signature-version", "1.0".into()),
        ("x-acs-version", "2026-01-18".into()),
    ]);
    headers.extend(keys.security_token.clone().map(|token| ("x-acs-security-token", token)));
    let usual = ["accept", "content-md5", "content-type", "date"]
        .map(|name| headers.get(name).map_or("", String::as_str));
    let resource = query
        .map_or_else(|| path.to_owned(), |query| format!("{path}?{}", query.trim_end_matches('=')));
    let resource = percent_decode_str(&resource).decode_utf8_lossy();
    let signed = format!("{method}\n{}\n{}{resource}", usual.join("\n"), lines(headers, "x-acs-"));
    let signature = hmac::<Sha1>(keys.access_key_secret.as_bytes(), &signed);
    format!("acs {}:{}", keys.access_key_id, BASE64_STANDARD.encode(signature))
}

fn lines(headers: &Headers, prefix: &str) -> String {
    let chosen = headers.iter().filter(|(name, _)| name.starts_with(prefix));
    chosen.map(|(name, value)| format!("{name}:{value}\n")).collect()
}

fn hmac<H: EagerHash>(key: &[u8], text: &str) -> Vec<u8> {
    let mac = Hmac::<H>::new_from_slice(key).expect("a key may have any length");
    mac.chain_update(text).finalize().into_bytes().to_vec()
}
