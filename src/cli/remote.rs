//! Files in cloud stores, outside any warehouse. datafusion-cli knows how to reach those stores,
//! but keeps that private, so we go through the parts of it that are public.

use std::sync::{Arc, LazyLock};

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider,
};
use datafusion::common::Result;
use datafusion::prelude::SessionContext;
use datafusion_cli::catalog::DynamicObjectStoreCatalog;
use regex::Regex;

static PAIMON: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\bstored\s+as\s+paimon\b"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// Whether this is a CREATE EXTERNAL TABLE or COPY whose store datafusion-cli must set up.
pub fn is_for_datafusion_cli(statement: &str) -> bool {
    static REMOTE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?is)^(create\s[\w\s]*?\bexternal\s.*\blocation|copy\b.*\bto)[\s(]+'(\w+://|/dev/stdin')",
        )
    });
    (statement.contains("://") || statement.contains("/dev/stdin"))
        && REMOTE.is_match(statement)
        && !PAIMON.is_match(statement)
}

/// Registers the store of each `'scheme://…'` that a statement reads or writes.
pub async fn register_stores(context: &SessionContext, statement: &str) -> Result<()> {
    static URL: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)\b(?:from|join|to|location)\s+'(\w+://[^']+)'"));
    if !statement.contains("://") || PAIMON.is_match(statement) {
        return Ok(());
    }
    // Asked for a table that it lacks, this catalog registers the store that the name is in.
    let (empty, list) = (MemoryCatalogProvider::new(), MemoryCatalogProviderList::new());
    empty.register_schema("", Arc::new(MemorySchemaProvider::new()))?;
    list.register_catalog(String::new(), Arc::new(empty));
    let list = DynamicObjectStoreCatalog::new(Arc::new(list), context.state_weak_ref());
    if let Some(schema) = list.catalog("").and_then(|catalog| catalog.schema("")) {
        for found in URL.captures_iter(statement) {
            schema.table(&found[1]).await?;
        }
    }
    Ok(())
}
