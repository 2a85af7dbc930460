//! Files of `sql-tests/`, with the same results as on a filesystem catalog.

use std::future::ready;

use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_paimon::slt::{Database, Error};
use datafusion_paimon::{PaimonCatalog, PaimonSession};
use itertools::Itertools;
use sqllogictest::Runner;

use super::Server;
use crate::support::RUNTIME;

fn run(name: &str) {
    let server = Server::start();
    let mut runner = Runner::new(|| {
        let config = SessionConfig::new()
            .with_information_schema(true)
            .with_create_default_catalog_and_schema(false);
        let catalog = PaimonCatalog::with_options(server.options()).unwrap();
        let session = PaimonSession::with_catalog(SessionContext::new_with_config(config), catalog);
        ready(Ok::<_, Error>(Database::new(session)))
    });
    let records = sqllogictest::parse_file(format!("sql-tests/{name}.slt")).unwrap();
    let mut failures =
        records.into_iter().filter_map(|it| RUNTIME.block_on(runner.run_async(it)).err());
    let report = failures.join("\n");
    assert!(report.is_empty(), "{report}");
    assert!(!server.received("POST /tables").is_empty());
}

macro_rules! files {
    ($($name:ident)+) => {$(
        #[test]
        fn $name() {
            run(stringify!($name));
        }
    )+};
}

files! {
    aggregation alter_columns alter_spellings alter_types as_of branch_fallback branches
    catalog_statements changelogs compaction create_table cross_partition destructive history insert
    merge_engines merge_into merging names
    procedures system_tables update_delete update_modes writing
}
