//! The storage credentials that the service lends for one table (`RESTTokenFileIO`).
//!
//! A store asks here before each request, so even one upload can outlive its credentials.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::Utc;
use datafusion::common::Result;
use object_store::CredentialProvider;
use tokio::sync::Mutex;

use super::{RestCall, RestClient};
use crate::catalog::{CatalogOptions, stores};
use crate::table::TableName;

/// Java renews this long before the end. It also serves as the lifetime where none is given.
const MARGIN_MILLIS: i64 = 60 * 60 * 1000;

pub struct CredentialLease {
    client: Arc<RestClient>,
    grant: Mutex<Grant>,
}

pub struct Grant {
    table: TableName,
    pub options: Arc<CatalogOptions>,
    expires_at: i64,
    renew_at: i64,
}

impl Grant {
    pub async fn fetch(client: &RestClient, table: &TableName) -> Result<Self> {
        let reply = client.send(&RestCall::to_table(table, &["token"])).await?;
        // Java sends the first name, and the OpenAPI file has the second.
        let expires_at = reply["expiresAtMillis"].as_i64().or(reply["expiresAt"].as_i64());
        let expires_at = expires_at.unwrap_or_else(|| now() + MARGIN_MILLIS);
        let options = Arc::new(stores::options_among(&RestClient::texts(&reply["token"]))?);
        Ok(Self { table: table.clone(), options, expires_at, renew_at: renewal(expires_at) })
    }
}

impl CredentialLease {
    pub fn new(client: Arc<RestClient>, grant: Grant) -> Self {
        Self { client, grant: Mutex::new(grant) }
    }

    pub async fn replace(&self, grant: Grant) {
        *self.grant.lock().await = grant;
    }

    async fn current(&self) -> Result<Arc<CatalogOptions>> {
        let mut grant = self.grant.lock().await;
        if now() >= grant.renew_at {
            match Grant::fetch(&self.client, &grant.table).await {
                Ok(renewed) => *grant = renewed,
                Err(error) if now() >= grant.expires_at => {
                    let table = &grant.table;
                    return Err(
                        error.context(format!("the storage credentials of {table} ran out"))
                    );
                }
                Err(error) => {
                    log::warn!(
                        "the storage credentials of {} are not yet renewed: {error}",
                        grant.table
                    );
                    grant.renew_at = renewal(grant.expires_at);
                }
            }
        }
        Ok(Arc::clone(&grant.options))
    }
}

/// Half way at the earliest, so that short-lived credentials are not fetched for every request.
fn renewal(expires_at: i64) -> i64 {
    expires_at - (expires_at.saturating_sub(now()) / 2).clamp(0, MARGIN_MILLIS)
}

fn now() -> i64 {
    Utc::now().timestamp_millis()
}

#[async_trait]
impl CredentialProvider for CredentialLease {
    type Credential = CatalogOptions;

    async fn get_credential(&self) -> object_store::Result<Arc<CatalogOptions>> {
        self.current().await.map_err(stores::no_credentials)
    }
}

impl fmt::Debug for CredentialLease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lease({})", self.client.uri())
    }
}
