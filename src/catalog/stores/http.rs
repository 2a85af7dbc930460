//! What the clients of all clouds share: endpoints, retries, and errors without secrets.

use std::error::Error;
use std::iter::successors;
use std::sync::LazyLock;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::common::{Result, plan_err};
use itertools::Itertools;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use regex::Regex;
use url::Url;

use crate::catalog::CatalogOptions;
use crate::format::paths::plain_url;

/// Only the time limits them. It is long enough to repeat a request that timed out.
pub fn retries() -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..Default::default() };
    RetryConfig { backoff, max_retries: 1000, retry_timeout: Duration::from_secs(35) }
}

/// As in Hadoop, an endpoint is HTTPS unless it says otherwise.
pub fn endpoint(options: &CatalogOptions, key: &str) -> Result<Option<Url>> {
    let Some(endpoint) = options.get(key) else { return Ok(None) };
    match plain_url(endpoint, "https") {
        None => plan_err!("the option '{key}' must be like https://host:port"),
        url => Ok(url),
    }
}

/// Keeps only the code and message of an error. The rest of it quotes the request that was
/// refused, with its key id and session token.
#[derive(Debug)]
pub struct Discreet;

#[derive(Debug)]
struct DiscreetClient(HttpClient);

impl HttpConnector for Discreet {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(DiscreetClient(ReqwestConnector::default().connect(options)?)))
    }
}

#[async_trait]
impl HttpService for DiscreetClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        static SHOWN: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("<(?:Code|Message)>([^<\n]*)").expect("a valid pattern"));
        let response = self.0.execute(request).await.map_err(root_cause)?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (parts, body) = response.into_parts();
        let mut text = String::from_utf8_lossy(&body.bytes().await?).into_owned();
        if text.contains("<Error") {
            let shown = SHOWN.captures_iter(&text).map(|found| found[1].to_owned()).join(": ");
            text = shown;
        }
        Ok(HttpResponse::from_parts(parts, text.into()))
    }
}

/// The error itself says only that the request failed. Its kind, which decides on retries, stays.
fn root_cause(error: HttpError) -> HttpError {
    let root = successors(error.source(), |&cause| cause.source()).last().map(ToString::to_string);
    match root {
        Some(root) => HttpError::new(error.kind(), std::io::Error::other(root)),
        None => error,
    }
}
