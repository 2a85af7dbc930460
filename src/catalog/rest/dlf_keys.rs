//! Where the keys that sign DLF's requests come from: options, a file, or an ECS instance's role.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::catalog::CatalogOptions;

const KEY_ID: &str = "dlf.access-key-id";
const SECRET: &str = "dlf.access-key-secret";
const TOKEN: &str = "dlf.security-token";
const PATH: &str = "dlf.token-path";
const LOADER: &str = "dlf.token-loader";
const ECS_URL: &str = "dlf.token-ecs-metadata-url";
const ECS_ROLE: &str = "dlf.token-ecs-role-name";
pub const OPTIONS: [&str; 7] = [KEY_ID, SECRET, TOKEN, PATH, LOADER, ECS_URL, ECS_ROLE];

const USUAL_ECS_URL: &str = "http://100.100.100.200/latest/meta-data/Ram/security-credentials/";
const ECS_TIMEOUT: Duration = Duration::from_secs(10);
const RENEWAL_MARGIN: TimeDelta = TimeDelta::minutes(10);

/// It has no `Debug`, since it holds a secret.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct DlfKeys {
    pub access_key_id: String,
    pub access_key_secret: String,
    pub security_token: Option<String>,
    expiration: Option<String>,
}

pub(super) enum KeySource {
    Given(Arc<DlfKeys>),
    /// Read for each request, since another program renews it.
    File(String),
    Ecs {
        url: String,
        role: Option<String>,
        held: Mutex<Option<Arc<DlfKeys>>>,
    },
}

impl KeySource {
    pub fn new(options: &CatalogOptions) -> Result<Self> {
        let given = |key| options.get(key).filter(|value| !value.is_empty()).cloned();
        Ok(match (given(LOADER).as_deref(), given(PATH), given(KEY_ID).zip(given(SECRET))) {
            (Some("ecs"), ..) => {
                let url = given(ECS_URL).unwrap_or_else(|| USUAL_ECS_URL.into());
                Self::Ecs { url, role: given(ECS_ROLE), held: Mutex::default() }
            }
            (None | Some("local_file"), Some(path), _) => Self::File(path),
            (None, None, Some((access_key_id, access_key_secret))) => {
                Self::Given(Arc::new(DlfKeys {
                    access_key_id,
                    access_key_secret,
                    security_token: given(TOKEN),
                    expiration: None,
                }))
            }
            _ => {
                return plan_err!(
                    "'token.provider' = 'dlf' needs '{KEY_ID}' and '{SECRET}', or '{PATH}', or '{LOADER}' = 'ecs'"
                );
            }
        })
    }

    pub async fn current(&self) -> Result<Arc<DlfKeys>> {
        match self {
            Self::Given(keys) => Ok(Arc::clone(keys)),
            Self::File(path) => {
                let unreadable =
                    |error| exec_datafusion_err!("cannot read the file of '{PATH}': {error}");
                parse(&tokio::fs::read_to_string(path).await.map_err(unreadable)?, PATH)
            }
            Self::Ecs { url, role, held } => {
                let mut held = held.lock().await;
                if let Some(keys) = held.as_ref().filter(|keys| keys.is_fresh()) {
                    return Ok(Arc::clone(keys));
                }
                let role = match role {
                    Some(role) => role.clone(),
                    None => fetch(url).await?,
                };
                let keys = parse(&fetch(&format!("{url}{}", role.trim())).await?, ECS_URL)?;
                Ok(Arc::clone(held.insert(keys)))
            }
        }
    }
}

impl DlfKeys {
    fn is_fresh(&self) -> bool {
        let end = self.expiration.as_deref().map(DateTime::parse_from_rfc3339);
        end.is_none_or(|end| end.is_ok_and(|end| end > Utc::now() + RENEWAL_MARGIN))
    }
}

/// The parser's own error could quote a secret.
fn parse(json: &str, option: &str) -> Result<Arc<DlfKeys>> {
    serde_json::from_str(json).map_err(|_| {
        exec_datafusion_err!("'{option}' gives no JSON with AccessKeyId and AccessKeySecret")
    })
}

async fn fetch(url: &str) -> Result<String> {
    let fetched = async {
        let client = reqwest::Client::builder().no_proxy().timeout(ECS_TIMEOUT).build()?;
        client.get(url).send().await?.error_for_status()?.text().await
    };
    fetched.await.map_err(|error| {
        exec_datafusion_err!("cannot get the keys of this instance's role: {}", error.without_url())
    })
}
