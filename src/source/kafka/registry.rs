//! A Confluent schema registry. Each Avro record starts with a zero and the id of its schema there.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_datafusion_err, plan_err};
use reqwest::redirect::Policy;
use reqwest::{Certificate, StatusCode};
use serde::Deserialize;
use url::Url;

use super::avro::AvroTranslator;
use super::topic::FetchedRecord;
use crate::source::{Secret, SourceOptions, transient};

const URL: &str = "schema.registry.url";
const USER_INFO: &str = "schema.registry.basic.auth.user.info";
const USER_INFO_VARIABLE: &str = "schema.registry.basic.auth.user.info-env";
const AUTHORITY: &str = "schema.registry.ssl.ca.location";
const TIMEOUT: Duration = Duration::from_secs(30);
const MOST_SCHEMA_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct RegistryAddress {
    url: Url,
    /// `user:password`.
    user_info: Option<Secret>,
    authority: Option<String>,
}

/// A client of the registry, which fetches each schema once.
pub struct Registry {
    address: RegistryAddress,
    http: reqwest::Client,
    schemas: HashMap<u32, Result<AvroTranslator, String>>,
}

/// The registry's answer to a request for a schema.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<String>,
}

impl RegistryAddress {
    pub fn parse(options: &mut SourceOptions) -> Result<Self> {
        let url = match options.take("debezium-avro-confluent.url") {
            Some(url) => url,
            None => options.require(URL)?,
        };
        // The value is not shown, because it may hold a password.
        let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| plan_datafusion_err!("'{URL}' must be an http or https URL"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return plan_err!("'{URL}' cannot hold a user or password: give them in '{USER_INFO}'");
        }
        let user_info = options.secret(USER_INFO, USER_INFO_VARIABLE)?;
        Ok(Self { url, user_info, authority: options.take(AUTHORITY) })
    }

    pub fn connect(&self) -> Result<Registry> {
        // A redirect could take the password to another host.
        let mut http = reqwest::Client::builder().timeout(TIMEOUT).redirect(Policy::none());
        if let Some(path) = &self.authority {
            let found =
                std::fs::read(path).ok().and_then(|pem| Certificate::from_pem_bundle(&pem).ok());
            let Some(found) = found.filter(|found| !found.is_empty()) else {
                return plan_err!("'{AUTHORITY}' must name a readable PEM file with a certificate");
            };
            http = found.into_iter().fold(http, reqwest::ClientBuilder::add_root_certificate);
        }
        let http = http.build().map_err(|error| {
            exec_datafusion_err!("cannot make a client for the schema registry: {error}")
        })?;
        Ok(Registry { address: self.clone(), http, schemas: HashMap::new() })
    }
}

impl Registry {
    /// Makes JSON of a record's key and value. A key in another format stays as it is.
    pub async fn translate(&mut self, record: &mut FetchedRecord) -> Result<()> {
        if let Some((id, datum)) = record.key.as_deref().and_then(split) {
            match self.translator(id).await?.and_then(|it| it.with_schema(datum)) {
                Ok(key) => record.key = Some(key),
                Err(cause) => record.value = Err(format!("in its key, {cause}")),
            }
        }
        let Some(value) = record.value.as_ref().ok().filter(|value| !value.is_empty()) else {
            return Ok(());
        };
        record.value = match split(value) {
            Some((id, datum)) => self.translator(id).await?.and_then(|translator| {
                record.schema = Some(Arc::clone(&translator.connect));
                translator.payload(datum)
            }),
            None => Err("it does not start with the id of a schema".to_owned()),
        };
        Ok(())
    }

    async fn translator(&mut self, id: u32) -> Result<Result<&AvroTranslator, String>> {
        if !self.schemas.contains_key(&id) {
            let Registered { schema, schema_type } = self.fetch(id).await?;
            let translator = match schema_type.as_deref() {
                None | Some("AVRO") => AvroTranslator::new(&schema),
                Some(other) => Err(format!("is {other}, and not Avro")),
            };
            self.schemas.insert(id, translator.map_err(|cause| format!("its schema {id} {cause}")));
        }
        Ok(self.schemas[&id].as_ref().map_err(String::clone))
    }

    async fn fetch(&self, id: u32) -> Result<Registered> {
        let mut url = self.address.url.clone();
        url.set_path(&format!("{}/schemas/ids/{id}", url.path().trim_end_matches('/')));
        let mut request = self.http.get(url);
        if let Some(user_info) = self.address.user_info.as_ref().map(Secret::expose) {
            let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
            request = request.basic_auth(user, Some(password));
        }
        let registry = self.address.url.origin().ascii_serialization();
        let cannot = format!("cannot get the schema {id} from the registry {registry}");
        let failed = |error: reqwest::Error| {
            let error = error.without_url();
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
            transient(format!("{cannot}: {}", itertools::join(causes, ": ")))
        };
        let mut response = request.send().await.map_err(failed)?;
        match response.status() {
            StatusCode::OK => {}
            status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                return Err(transient(format!("{cannot}: it answers {status}")));
            }
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                return exec_err!("{cannot}: it answers {status}. Check '{USER_INFO}'");
            }
            status => {
                return exec_err!(
                    "{cannot}: it answers {status}. Check that '{URL}' is the producer's"
                );
            }
        }
        let mut body = Vec::new();
        while let Some(bytes) = response.chunk().await.map_err(failed)? {
            body.extend_from_slice(&bytes);
            if body.len() > MOST_SCHEMA_BYTES {
                return exec_err!("{cannot}: it is longer than {} MB", MOST_SCHEMA_BYTES >> 20);
            }
        }
        serde_json::from_slice(&body)
            .map_err(|error| exec_datafusion_err!("{cannot}: its answer is no schema ({error})"))
    }
}

fn split(record: &[u8]) -> Option<(u32, &[u8])> {
    let (id, datum) = record.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), datum))
}
