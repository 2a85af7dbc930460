//! Azure Blob Storage and Data Lake Storage, under the option names of Hadoop's connectors.

use std::sync::Arc;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use object_store::azure::{AzureAccessKey, AzureCredential, MicrosoftAzureBuilder};
use object_store::{PutMode, StaticCredentialProvider};
use percent_encoding::percent_decode_str;

use super::credentials::{LentOptions, lent_as};
use super::http::{Discreet, endpoint, retries};
use super::spelling::{AZURE_ENDPOINT, AZURE_FIXED_SAS, AZURE_KEY, AZURE_SAS_PREFIX};
use crate::catalog::CatalogOptions;
use crate::table::storage::{Creator, Storage};

/// `bucket` is `container@host`, where the host starts with the account's name.
pub fn open(bucket: &str, options: &CatalogOptions, lent: Option<LentOptions>) -> Result<Storage> {
    let bucket = bucket.to_lowercase().replace(".dfs.", ".blob.");
    let named = bucket
        .split_once('@')
        .and_then(|(container, host)| Some((container, host, host.split_once(".blob.")?.0)));
    let Some((container, host, account)) = named else {
        return plan_err!(
            "the host of an Azure warehouse must be like account.dfs.core.windows.net"
        );
    };
    let names = secret_names(container, host);
    let builder = MicrosoftAzureBuilder::new();
    let builder = match lent {
        Some(lent) => builder.with_credentials(lent_as(lent, move |lent| secret(&names, lent))),
        None => match secret(&names, options)? {
            Some(secret) => {
                builder.with_credentials(Arc::new(StaticCredentialProvider::new(secret)))
            }
            None => MicrosoftAzureBuilder::from_env(),
        },
    };
    let service = match endpoint(options, AZURE_ENDPOINT)? {
        None => format!("https://{host}"),
        // An emulator serves many accounts at one address.
        Some(url) if url.domain().is_none() && url.path() == "/" => format!("{url}{account}"),
        Some(url) => url.as_str().trim_end_matches('/').to_owned(),
    };
    let builder = builder
        .with_account(account)
        .with_container_name(container)
        .with_allow_http(service.starts_with("http:"))
        .with_endpoint(service)
        .with_retry(retries())
        .with_http_connector(Discreet);
    let store = Arc::new(builder.build()?);
    let creator = Creator::new(store.clone(), PutMode::Create, "it ignores If-None-Match");
    Ok(Storage::over(store).creating_with(creator))
}

/// The options that may hold the container's secret, the most specific first.
fn secret_names(container: &str, host: &str) -> [String; 5] {
    [
        format!("{AZURE_SAS_PREFIX}{container}.{host}"),
        format!("{AZURE_FIXED_SAS}.{host}"),
        format!("{AZURE_KEY}.{host}"),
        AZURE_FIXED_SAS.to_owned(),
        AZURE_KEY.to_owned(),
    ]
}

fn secret(names: &[String], options: &CatalogOptions) -> Result<Option<AzureCredential>> {
    let Some((name, value)) = names.iter().find_map(|name| options.get_key_value(name)) else {
        let is_secret =
            |key: &&String| key.starts_with(AZURE_KEY) || key.starts_with(AZURE_SAS_PREFIX);
        return match options.keys().find(is_secret) {
            Some(key) => plan_err!("the option '{key}' is for another account or container"),
            None => Ok(None),
        };
    };
    let secret = match name.starts_with(AZURE_KEY) {
        true => AzureAccessKey::try_new(value).ok().map(AzureCredential::AccessKey),
        false => signature(value).map(AzureCredential::SASToken),
    };
    secret
        .map(Some)
        .ok_or_else(|| plan_datafusion_err!("the option '{name}' is not as Azure gave it out"))
}

/// Not as a form is decoded: a `+` in a signature is no space.
fn signature(token: &str) -> Option<Vec<(String, String)>> {
    let pair = |pair: &str| {
        let (key, value) = pair.split_once('=')?;
        Some((key.to_owned(), percent_decode_str(value).decode_utf8().ok()?.into_owned()))
    };
    token.trim().trim_start_matches('?').split('&').map(pair).collect()
}
