//! One call to the service: its URL, its reply, and the retries that cannot do harm.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{Result, exec_datafusion_err};
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use reqwest::redirect::Policy;
use reqwest::{Method, Request, Response};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::dlf::DlfSigner;
use super::dlf_keys::DlfKeys;
use super::failure::{Cause, RestFailure};
use crate::table::TableName;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For the first call, which shows whether the service is alive.
const FIRST_REPLY_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
const RETRIES: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_millis(100);
/// No retry starts later than this after the first try.
const PATIENCE: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 64 << 20;
const MAX_MESSAGE_CHARS: usize = 600;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone)]
pub struct RestCall {
    method: Method,
    /// Each segment is escaped, and has a slash in front.
    path: String,
    query: Option<(&'static str, String)>,
    body: Option<Value>,
}

impl RestCall {
    /// A GET. No segment may be `.` or `..`, which a URL cannot escape.
    pub fn to(segments: &[&str]) -> Self {
        Self { method: Method::GET, path: escaped(segments), query: None, body: None }
    }

    /// A GET of the table, or of something below it.
    pub fn to_table(name: &TableName, below: &[&str]) -> Self {
        Self::to(
            &[&["databases", name.database.as_str(), "tables", name.table.as_str()], below]
                .concat(),
        )
    }

    pub fn post(self, body: Value) -> Self {
        Self { method: Method::POST, body: Some(body), ..self }
    }

    pub fn delete(self) -> Self {
        Self { method: Method::DELETE, ..self }
    }

    pub(super) fn with_parameter(self, key: &'static str, value: Option<&str>) -> Self {
        Self { query: value.map(|value| (key, value.to_owned())), ..self }
    }
}

pub(super) fn escaped(segments: &[&str]) -> String {
    segments.iter().map(|segment| format!("/{}", utf8_percent_encode(segment, ESCAPED))).join("")
}

/// Doubling waits with jitter.
pub(super) struct Backoff {
    started: Instant,
    retries: u32,
}

impl Backoff {
    pub fn new() -> Self {
        Self { started: Instant::now(), retries: 0 }
    }

    /// Waits before the next try, or returns false if there must be none.
    pub async fn pause(&mut self, asked: Option<Duration>) -> bool {
        let longest = FIRST_WAIT * 2u32.pow(self.retries);
        let wait = rand::random_range(longest / 2..=longest).max(asked.unwrap_or_default());
        if self.retries == RETRIES || self.started.elapsed().saturating_add(wait) > PATIENCE {
            return false;
        }
        self.retries += 1;
        sleep(wait).await;
        true
    }
}

/// Where calls go, and with what headers.
#[derive(Clone)]
pub(super) struct Transport {
    http: reqwest::Client,
    pub uri: String,
    /// Leads the path of every call.
    pub base: String,
    pub headers: HeaderMap,
    pub timeout: Duration,
    signer: Option<Arc<DlfSigner>>,
}

impl Transport {
    pub fn new(uri: String, headers: HeaderMap, signer: Option<DlfSigner>) -> Result<Self> {
        let http = reqwest::Client::builder()
            .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            // A redirect would take the headers to another host, and turn a POST into a GET.
            .redirect(Policy::none())
            .build()
            .map_err(|error| exec_datafusion_err!("cannot make a client for {uri}: {error}"))?;
        Ok(Self {
            http,
            uri,
            base: escaped(&["v1"]),
            headers,
            timeout: FIRST_REPLY_TIMEOUT,
            signer: signer.map(Arc::new),
        })
    }

    /// Tries again only if the call changes nothing, or was certainly not carried out.
    pub async fn send(&self, call: &RestCall) -> Result<Value, RestFailure> {
        let mut backoff = Backoff::new();
        loop {
            let (request, keys) = self.signed(call).await?;
            let (reply, asked_wait) = match self.http.execute(request).await {
                Ok(response) => {
                    let asked_wait = retry_after(&response);
                    (
                        self.read(call, response)
                            .await
                            .map_err(|failure| without_keys(failure, keys.as_deref())),
                        asked_wait,
                    )
                }
                Err(error) => (Err(self.broken(error)), None),
            };
            let may_repeat = reply.as_ref().is_err_and(|failure| {
                matches!(failure.cause, Cause::NotSent | Cause::Status(429))
                    || failure.is_in_doubt() && call.method == Method::GET
            });
            if !(may_repeat && backoff.pause(asked_wait).await) {
                return reply;
            }
        }
    }

    /// The request, and the keys that it is signed with, if any.
    async fn signed(
        &self,
        call: &RestCall,
    ) -> Result<(Request, Option<Arc<DlfKeys>>), RestFailure> {
        let mut request = self.request(call).build().map_err(|error| self.broken(error))?;
        let Some(signer) = &self.signer else { return Ok((request, None)) };
        let signed = async {
            let keys = signer.keys.current().await?;
            signer
                .sign(
                    &mut request,
                    &format!("{}{}", self.base, call.path),
                    &keys,
                    chrono::Utc::now(),
                )
                .map(|()| keys)
        };
        let keys = signed
            .await
            .map_err(|error| RestFailure::new(Cause::Status(401), error.message().into_owned()))?;
        Ok((request, Some(keys)))
    }

    fn request(&self, call: &RestCall) -> reqwest::RequestBuilder {
        let mut url = format!("{}{}{}", self.uri, self.base, call.path);
        if let Some((key, value)) = &call.query {
            url = format!("{url}?{key}={}", utf8_percent_encode(value, ESCAPED));
        }
        let request = self.http.request(call.method.clone(), url).headers(self.headers.clone());
        let request = request.timeout(self.timeout);
        match &call.body {
            Some(body) => request.header(CONTENT_TYPE, "application/json").body(body.to_string()),
            None => request,
        }
    }

    async fn read(&self, call: &RestCall, mut response: Response) -> Result<Value, RestFailure> {
        let unreadable = |what: &str| {
            let (uri, path) = (&self.uri, &call.path);
            RestFailure::new(
                Cause::NoReply,
                format!("the REST catalog at {uri} sent {what} for {path}"),
            )
        };
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.broken(error))? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                return Err(unreadable("more than 64 MB"));
            }
        }
        let json = serde_json::from_slice(&body);
        match response.status() {
            status if !status.is_success() => {
                Err(self.refusal(call, status.as_u16(), &json.unwrap_or_default()))
            }
            _ if body.trim_ascii().is_empty() => Ok(Value::Null),
            _ => json.map_err(|_| unreadable("something other than JSON")),
        }
    }

    /// As in Java, the code in the body outranks that of the reply.
    fn refusal(&self, call: &RestCall, status: u16, body: &Value) -> RestFailure {
        let code = body["code"].as_u64().filter(|code| (400..600).contains(code));
        let status = code.map_or(status, |code| code as u16);
        let said = body["message"].as_str().filter(|text| !text.is_empty());
        let said = said.map(|text| format!(": {}", self.without_secrets(text))).unwrap_or_default();
        let advice = match status {
            300..=399 => ": give the address that it redirects to as 'uri'",
            401 if self.signer.is_some() => ": check the keys, the region and this machine's clock",
            401 => ": create the catalog with a valid 'token'",
            _ => "",
        };
        let (uri, method, path) = (&self.uri, &call.method, &call.path);
        RestFailure {
            cause: Cause::Status(status),
            resource: body["resourceType"].as_str().unwrap_or_default().to_uppercase(),
            message: format!(
                "the REST catalog at {uri} answered {method} {path} with {status}{said}{advice}"
            ),
        }
    }

    fn broken(&self, error: reqwest::Error) -> RestFailure {
        let (cause, what) = match error.is_connect() || error.is_builder() {
            true => (Cause::NotSent, "cannot reach"),
            false => (Cause::NoReply, "no reply from"),
        };
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
        let reason = causes.last().map(ToString::to_string).unwrap_or_default();
        RestFailure::new(cause, format!("{what} the REST catalog at {}: {reason}", self.uri))
    }

    /// A service may quote the token that it refuses.
    fn without_secrets(&self, text: &str) -> String {
        let values = self.headers.values().filter_map(|value| value.to_str().ok());
        let secrets = values.map(|value| value.trim_start_matches("Bearer "));
        let hide = |text: String, secret: &str| text.replace(secret, "***");
        let text = secrets.filter(|secret| secret.len() > 3).fold(text.to_owned(), hide);
        text.chars().take(MAX_MESSAGE_CHARS).collect()
    }
}

/// A service that refuses a signature may quote what it signed.
fn without_keys(mut failure: RestFailure, keys: Option<&DlfKeys>) -> RestFailure {
    for secret in keys
        .into_iter()
        .flat_map(|keys| keys.security_token.iter().chain([&keys.access_key_secret]))
    {
        // The message may have been cut in the middle of a long token.
        let head = secret.get(..16).unwrap_or(secret);
        if let Some(start) = failure.message.find(head).filter(|_| !head.is_empty()) {
            failure.message.replace_range(start.., "***");
        }
    }
    failure
}

fn retry_after(response: &Response) -> Option<Duration> {
    response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}
