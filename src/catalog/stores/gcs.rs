//! Google Cloud Storage, under the option names of Hadoop's connector.

use std::sync::Arc;

use datafusion::common::{Result, not_impl_err, plan_datafusion_err, plan_err};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{ClientConfigKey, PutMode, StaticCredentialProvider};

use super::credentials::LentOptions;
use super::http::{Discreet, endpoint, retries};
use super::spelling::{GCS_AUTH, GCS_ENDPOINT, GCS_KEY_FILE};
use crate::catalog::CatalogOptions;
use crate::table::storage::{Creator, Storage};

const KEY_FILE: &str = "SERVICE_ACCOUNT_JSON_KEYFILE";

pub fn open(bucket: &str, options: &CatalogOptions, lent: Option<LentOptions>) -> Result<Storage> {
    if lent.is_some() {
        return not_impl_err!(
            "credentials for gs:// cannot be vended: give your own, with 'data-token.enabled' = 'false'"
        );
    }
    let mut builder = with_identity(options)?
        .with_bucket_name(bucket)
        .with_retry(retries())
        .with_http_connector(Discreet);
    if let Some(url) = endpoint(options, GCS_ENDPOINT)? {
        let allows_http = (url.scheme() == "http").to_string();
        builder = builder
            .with_base_url(url.as_str().trim_end_matches('/'))
            .with_config(GoogleConfigKey::Client(ClientConfigKey::AllowHttp), allows_http);
    }
    // The client's own error could quote the file.
    let store = Arc::new(builder.build().map_err(|_| match options.get(GCS_KEY_FILE) {
        Some(_) => plan_datafusion_err!(
            "'{GCS_KEY_FILE}' does not name a readable key of a service account"
        ),
        None => plan_datafusion_err!(
            "the Google credentials of this machine cannot be read: give '{GCS_KEY_FILE}'"
        ),
    })?);
    let creator =
        Creator::new(store.clone(), PutMode::Create, "it ignores x-goog-if-generation-match");
    Ok(Storage::over(store).creating_with(creator))
}

fn with_identity(options: &CatalogOptions) -> Result<GoogleCloudStorageBuilder> {
    let builder = GoogleCloudStorageBuilder::new();
    let kind = options.get(GCS_AUTH).map(|kind| kind.to_uppercase());
    match (kind.as_deref(), options.get(GCS_KEY_FILE)) {
        (None | Some(KEY_FILE), Some(path)) => Ok(builder.with_service_account_path(path)),
        (Some(KEY_FILE), None) | (_, Some(_)) => {
            plan_err!("'{GCS_KEY_FILE}' and '{GCS_AUTH}' = '{KEY_FILE}' go together")
        }
        (None | Some("APPLICATION_DEFAULT" | "COMPUTE_ENGINE"), None) => {
            Ok(GoogleCloudStorageBuilder::from_env())
        }
        (Some("UNAUTHENTICATED"), None) => {
            // Some requests ask for credentials even so, and must not look for the machine's.
            let none = StaticCredentialProvider::new(GcpCredential { bearer: String::new() });
            Ok(builder.with_skip_signature(true).with_credentials(Arc::new(none)))
        }
        (Some(_), None) => not_impl_err!(
            "'{GCS_AUTH}' supports only {KEY_FILE}, APPLICATION_DEFAULT, COMPUTE_ENGINE and UNAUTHENTICATED"
        ),
    }
}
