//! From a catalog's options to its metastore. Errors never show a value that may be a secret.

use std::sync::Arc;

use datafusion::common::{Result, not_impl_err, plan_err};

use super::rest::{DATA_TOKEN, Rest, dlf, dlf_keys};
use super::stores::{self, Cloud, StoreAddress};
use super::warehouse::Warehouse;
use super::{CatalogOptions, DEFAULT_DATABASE, Metastore};
use crate::format::options::nearest;

const WAREHOUSE: &str = "warehouse";
const METASTORE: &str = "metastore";
const COMMON: [&str; 3] = ["type", METASTORE, WAREHOUSE];
const REST_ONLY: [&str; 5] = ["uri", "token", "token.provider", "prefix", DATA_TOKEN];

pub fn open(options: &CatalogOptions) -> Result<Arc<dyn Metastore>> {
    if let Some(kind) = options.get("type").filter(|kind| !kind.eq_ignore_ascii_case("paimon")) {
        return not_impl_err!("'type' = '{kind}' is not supported, only 'paimon'");
    }
    match options.get(METASTORE).map(|name| name.to_lowercase()).as_deref() {
        None | Some("filesystem") => Ok(Arc::new(open_warehouse(&known(options)?)?)),
        Some("rest") => Ok(Arc::new(Rest::open(known(options)?)?)),
        Some(other) => {
            not_impl_err!(
                "'{METASTORE}' = '{other}' is not supported, only 'filesystem' and 'rest'"
            )
        }
    }
}

/// The options, each in the one spelling that we look for.
fn known(options: &CatalogOptions) -> Result<CatalogOptions> {
    let mut known = CatalogOptions::new();
    for (key, value) in options {
        let key = match stores::option(key) {
            Some((_, spelling)) => spelling,
            None if COMMON.contains(&key.as_str()) || is_rest_only(key) => key.clone(),
            None if stores::only_tunes(key) || only_tunes(key, value) => continue,
            None => return refuse(key),
        };
        if known.insert(key.clone(), value.clone()).is_some() {
            return plan_err!("the catalog option '{key}' is given in two spellings");
        }
    }
    Ok(known)
}

/// Whether the option only tunes Java's caches and clients, or asks for what holds here anyway.
fn only_tunes(key: &str, value: &str) -> bool {
    const PREFIXES: [&str; 8] = [
        "cache-",
        "cache.",
        "io-cache.",
        "local-cache.",
        "client-pool-",
        "lock-",
        "file-io.",
        "rest.client.",
    ];
    let is = |word: &str| value.eq_ignore_ascii_case(word);
    match key {
        "hadoop-load-default-config"
        | "resolving-file-io.enabled"
        | "sync-all-properties"
        | "format-table.enabled"
        | "property-version" => true,
        "lock.enabled" => is("false"),
        "case-sensitive" => is("true"),
        "default-database" => value == DEFAULT_DATABASE,
        _ => PREFIXES.iter().any(|prefix| key.starts_with(prefix)),
    }
}

fn is_rest_only(key: &str) -> bool {
    REST_ONLY.contains(&key)
        || dlf::OPTIONS.contains(&key)
        || dlf_keys::OPTIONS.contains(&key)
        || key.starts_with("header.")
}

fn refuse<T>(key: &str) -> Result<T> {
    let keys = Cloud::ALL
        .iter()
        .flat_map(|cloud| cloud.options())
        .chain(&COMMON)
        .chain(&REST_ONLY)
        .chain(&dlf::OPTIONS)
        .chain(&dlf_keys::OPTIONS);
    match nearest(key, keys.copied()) {
        Some(near) => plan_err!("unknown catalog option '{key}': did you mean '{near}'?"),
        None => plan_err!("the catalog option '{key}' is not supported"),
    }
}

fn open_warehouse(options: &CatalogOptions) -> Result<Warehouse> {
    if let Some(key) = options.keys().find(|key| is_rest_only(key)) {
        return plan_err!("the option '{key}' needs '{METASTORE}' = 'rest'");
    }
    let Some(warehouse) = options.get(WAREHOUSE).filter(|place| !place.trim().is_empty()) else {
        return plan_err!("a Paimon catalog needs the option '{WAREHOUSE}'");
    };
    let address = StoreAddress::of_warehouse(warehouse)?;
    for (cloud, key) in options.keys().filter_map(|key| stores::option(key)) {
        if address.cloud() != Some(cloud) {
            let scheme = cloud.scheme();
            return plan_err!("the option '{key}' needs a warehouse that starts with {scheme}://");
        }
    }
    let storage = address.open(options, None)?.in_catalog(&address.location(options));
    Ok(Warehouse { storage, root: address.root })
}
