//! A connection to a service: its options, paged lists, and changes that are read back.

use std::collections::HashSet;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use futures::future::BoxFuture;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::dlf::{self, DlfSigner};
use super::failure::{Cause, RestFailure, garbled};
use super::transport::{Backoff, REPLY_TIMEOUT, RestCall, Transport, escaped};
use crate::catalog::CatalogOptions;
use crate::format::paths::plain_url;
use crate::table::is_outage;

const HEADER_PREFIX: &str = "header.";

pub struct RestClient {
    given: CatalogOptions,
    /// Without the prefix and headers that the service asks for.
    first: Transport,
    configured: OnceCell<(CatalogOptions, Transport)>,
}

/// Whether a change may be sent again while its first sending could still take effect.
#[derive(Clone, Copy, PartialEq)]
pub enum Repeat {
    Harmless,
    Harmful,
}

impl RestClient {
    /// Checks the options, but does not call the service yet.
    pub fn new(given: CatalogOptions) -> Result<Self> {
        let uri = service_uri(&given)?;
        let is_dlf =
            given.get("token.provider").is_some_and(|name| name.eq_ignore_ascii_case("dlf"));
        if let Some(key) =
            given.keys().find(|key| key.starts_with("dlf.") && *key != dlf::OSS_ENDPOINT && !is_dlf)
        {
            return plan_err!("the option '{key}' needs 'token.provider' = 'dlf'");
        }
        let signer = is_dlf.then(|| DlfSigner::new(&given, &uri)).transpose()?;
        let first = Transport::new(uri, headers(&given, bearer(&given)?)?, signer)?;
        Ok(Self { given, first, configured: OnceCell::new() })
    }

    /// Holds no secret.
    pub fn uri(&self) -> &str {
        &self.first.uri
    }

    /// The given options, over the service's defaults and under its overrides.
    pub async fn options(&self) -> Result<&CatalogOptions> {
        Ok(&self.configured().await?.0)
    }

    async fn configured(&self) -> Result<&(CatalogOptions, Transport)> {
        self.configured.get_or_try_init(|| Box::pin(self.configure())).await
    }

    async fn configure(&self) -> Result<(CatalogOptions, Transport)> {
        let warehouse = self.given.get("warehouse").map(String::as_str);
        let call = RestCall::to(&["config"]).with_parameter("warehouse", warehouse);
        let config = self.first.send(&call).await?;
        let mut options = Self::texts(&config["defaults"]);
        options.extend(self.given.clone());
        options.extend(Self::texts(&config["overrides"]));
        let mut transport = self.first.clone();
        transport.timeout = REPLY_TIMEOUT;
        transport.headers = headers(&options, bearer(&self.given)?)?;
        if let Some(prefix) = options.get("prefix").filter(|prefix| !prefix.is_empty()) {
            transport.base += &escaped(&[prefix]);
        }
        Ok((options, transport))
    }

    /// The members of an object that are not null.
    pub fn texts(object: &Value) -> CatalogOptions {
        let members = object.as_object().into_iter().flatten();
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        members.filter(|(_, value)| !value.is_null()).map(|(k, v)| (k.clone(), text(v))).collect()
    }

    pub fn send<'a>(&'a self, call: &'a RestCall) -> BoxFuture<'a, Result<Value, RestFailure>> {
        Box::pin(async move {
            let not_sent = |error: datafusion::common::DataFusionError| {
                let cause = if is_outage(&error) { Cause::NotSent } else { Cause::Status(400) };
                RestFailure::new(cause, error.message().into_owned())
            };
            self.configured().await.map_err(not_sent)?.1.send(call).await
        })
    }

    /// `None` if the service has no such thing.
    pub async fn find(&self, call: &RestCall) -> Result<Option<Value>> {
        match self.send(call).await {
            Err(failure) if failure.is_missing() => Ok(None),
            reply => Ok(Some(reply?)),
        }
    }

    /// The names under `member` on every page, sorted.
    pub async fn list(&self, call: RestCall, member: &str) -> Result<Vec<String>, RestFailure> {
        let garbled =
            |what| RestFailure::new(Cause::NoReply, garbled(self.uri(), what).message().into());
        let (mut names, mut tokens, mut token) = (Vec::new(), HashSet::new(), None::<String>);
        loop {
            let call = call.clone().with_parameter("pageToken", token.as_deref());
            let page = self.send(&call).await?;
            let listed = serde_json::from_value::<Option<Vec<String>>>(page[member].clone());
            let Some(listed) = listed.ok().filter(|_| page.is_object()) else {
                return Err(garbled(format!("no list of {member}")));
            };
            names.extend(listed.into_iter().flatten());
            token = page["nextPageToken"].as_str().filter(|t| !t.is_empty()).map(str::to_owned);
            match &token {
                None => break,
                Some(next) if tokens.insert(next.clone()) => {}
                Some(_) => return Err(garbled(format!("the same page of {member} twice"))),
            }
        }
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// Has the service make a change. Where its reply leaves doubt, `took_effect` looks.
    ///
    /// The inner error is a certain refusal, and the outer one an unknown outcome.
    pub async fn change<F: Future<Output = Result<bool>>>(
        &self,
        call: RestCall,
        repeat: Repeat,
        took_effect: impl Fn() -> F,
    ) -> Result<Result<(), RestFailure>> {
        let (mut backoff, mut was_in_doubt, mut may_be_pending) = (Backoff::new(), false, false);
        loop {
            let Some(failure) = self.send(&call).await.err() else { return Ok(Ok(())) };
            was_in_doubt |= failure.is_in_doubt();
            may_be_pending |= failure.may_be_pending();
            if !was_in_doubt {
                return Ok(Err(failure));
            }
            let may_repeat =
                failure.is_in_doubt() && (repeat == Repeat::Harmless || !may_be_pending);
            let repeats = failure.is_in_doubt() && backoff.pause(None).await && may_repeat;
            match took_effect().await {
                Ok(true) => return Ok(Ok(())),
                Ok(false) if repeats => {}
                Ok(false) if !may_be_pending => return Ok(Err(failure)),
                _ => return Err(failure.with_unknown_outcome()),
            }
        }
    }
}

/// As in Java, it is plain HTTP unless it says otherwise.
fn service_uri(options: &CatalogOptions) -> Result<String> {
    let Some(uri) = options.get("uri").filter(|uri| !uri.trim().is_empty()) else {
        return plan_err!("a REST catalog needs the option 'uri'");
    };
    match plain_url(uri, "http") {
        Some(url) => Ok(url.as_str().trim_end_matches('/').to_owned()),
        None => plan_err!(
            "the option 'uri' must be like https://host:port/path, with any secret in 'token'"
        ),
    }
}

fn bearer(options: &CatalogOptions) -> Result<Option<&str>> {
    let token = options.get("token").map(String::as_str).filter(|token| !token.is_empty());
    match options.get("token.provider").map(|name| name.to_lowercase()).as_deref() {
        Some("bear") if token.is_none() => plan_err!("'token.provider' = 'bear' needs a 'token'"),
        Some("bear") | None => Ok(token),
        Some("dlf") => Ok(None),
        Some(_) => {
            plan_err!(
                "the option 'token.provider' must be 'bear', with the secret in 'token', or 'dlf'"
            )
        }
    }
}

fn headers(options: &CatalogOptions, token: Option<&str>) -> Result<HeaderMap> {
    let invalid = |key: &str| plan_datafusion_err!("the option '{key}' cannot be sent as a header");
    let secret = |key: &str, text: &str| {
        let mut value = HeaderValue::from_str(text).map_err(|_| invalid(key))?;
        value.set_sensitive(true);
        Result::<_>::Ok(value)
    };
    let mut headers = HeaderMap::new();
    for (key, value) in options {
        if let Some(name) = key.strip_prefix(HEADER_PREFIX) {
            let name = HeaderName::try_from(name).map_err(|_| invalid(key))?;
            headers.try_insert(name, secret(key, value)?).map_err(|_| invalid(key))?;
        }
    }
    if let Some(token) = token {
        let value = secret("token", &format!("Bearer {token}"))?;
        headers.try_insert(AUTHORIZATION, value).map_err(|_| invalid("token"))?;
    }
    Ok(headers)
}
