//! `CALL sys.…`: upkeep on demand, under the names and arguments of Paimon's Flink procedures.

mod arguments;
mod branches;
mod upkeep;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::sql::sqlparser::ast::{Function, Ident};
use itertools::Itertools;

use super::Engine;
use super::names::exactly;
use crate::catalog::DEFAULT_DATABASE;
use crate::format::options::nearest;
use crate::table::Table;
use arguments::{Arguments, Signature};

/// Declares the enum `Procedure`, and `PROCEDURES` with the signature of each.
macro_rules! procedures {
    ($($procedure:ident: $name:ident($($parameter:tt),*) $(without $($unsupported:tt),*)?;)*) => {
        #[derive(Clone, Copy)]
        enum Procedure {
            $($procedure),*
        }

        static PROCEDURES: &[(Procedure, Signature)] = &[$((
            Procedure::$procedure,
            Signature {
                name: stringify!($name),
                parameters: &[$(stringify!($parameter)),*],
                unsupported: &[$($(stringify!($unsupported)),*)?],
            },
        )),*];
    };
}

procedures! {
    Compact: compact(table, partitions, order_strategy, order_by, options, where, partition_idle_time, compact_strategy)
        without order_strategy, order_by, where, partition_idle_time;
    ExpireSnapshots: expire_snapshots(table, retain_max, retain_min, older_than, max_deletes);
    ExpirePartitions: expire_partitions(
        table, expiration_time, timestamp_formatter, timestamp_pattern, expire_strategy, max_expires
    );
    CreateTag: create_tag(table, tag, snapshot_id, time_retained);
    DeleteTag: delete_tag(table, tag);
    RollbackTo: rollback_to(table, tag, snapshot_id);
    CreateBranch: create_branch(table, branch, tag, ignoreIfExists);
    DeleteBranch: delete_branch(table, branch);
    FastForward: fast_forward(table, branch);
    RemoveOrphanFiles: remove_orphan_files(table, older_than, dry_run);
    Scrub: scrub(table, drop_tags, older_than);
    JoinColumnFiles: join_column_files(table, drop_tags);
}

pub fn names() -> Vec<String> {
    PROCEDURES.iter().map(|(_, signature)| signature.name.to_owned()).collect()
}

/// `CALL [catalog.]sys.procedure(…)`
pub async fn call(engine: &Engine, mut call: Function) -> Result<RecordBatch> {
    let catalog = (call.name.0.len() == 3).then(|| call.name.0.remove(0));
    let (procedure, signature) = look_up(&call)?;
    let arguments = &Arguments::bind(signature, &call)?;
    let catalog = catalog.as_ref().and_then(|part| part.as_ident());
    let table = &open(engine, catalog, arguments.required("table")?).await?;
    let context = engine.context.task_ctx();
    match procedure {
        Procedure::Compact => upkeep::compact(table, arguments, context).await,
        Procedure::ExpireSnapshots => upkeep::expire_snapshots(table, arguments).await,
        Procedure::ExpirePartitions => upkeep::expire_partitions(table, arguments).await,
        Procedure::CreateTag => upkeep::create_tag(table, arguments).await,
        Procedure::DeleteTag => upkeep::delete_tag(table, arguments).await,
        Procedure::RollbackTo => {
            upkeep::rollback_to(table, arguments, &engine.context.state()).await
        }
        Procedure::CreateBranch => branches::create(table, arguments).await,
        Procedure::DeleteBranch => branches::delete(table, arguments).await,
        Procedure::FastForward => branches::fast_forward(table, arguments).await,
        Procedure::RemoveOrphanFiles => upkeep::remove_orphan_files(table, arguments).await,
        Procedure::Scrub => upkeep::scrub(table, arguments, context).await,
        Procedure::JoinColumnFiles => upkeep::join_column_files(table, arguments, context).await,
    }
}

fn look_up(call: &Function) -> Result<&'static (Procedure, Signature)> {
    let parts =
        call.name.0.iter().filter_map(|part| part.as_ident()).map(|part| part.value.to_lowercase());
    let name = parts.collect_vec().join(".");
    let name = name.strip_prefix("sys.").unwrap_or(&name);
    let names = PROCEDURES.iter().map(|(_, signature)| signature.name);
    PROCEDURES.iter().find(|(_, signature)| signature.name == name).ok_or_else(|| {
        let advice = match nearest(name, names.clone()) {
            Some(near) => format!("did you mean sys.{near}?"),
            None => format!("there are {}", names.map(|name| format!("sys.{name}")).join(", ")),
        };
        plan_datafusion_err!("there is no procedure {}: {advice}", call.name)
    })
}

async fn open(engine: &Engine, catalog: Option<&Ident>, name: &str) -> Result<Table> {
    let mut name = split_name(name);
    if let Some(catalog) = catalog {
        if name.len() == 1 {
            let is_current = engine.catalog(Some(catalog))?.0 == engine.current_catalog();
            let database =
                if is_current { engine.current_database() } else { DEFAULT_DATABASE.into() };
            name.insert(0, exactly(database));
        }
        name.insert(0, catalog.clone());
    }
    engine.table(&name).await
}

/// Unlike in SQL, only a part with a dot in it needs backticks.
fn split_name(name: &str) -> Vec<Ident> {
    let mut is_quoted = false;
    let separates = |c| {
        is_quoted ^= c == '`';
        c == '.' && !is_quoted
    };
    let ident = |part: &str| match part.strip_prefix('`').and_then(|rest| rest.strip_suffix('`')) {
        Some(inner) => exactly(inner.replace("``", "`")),
        None => Ident::new(part),
    };
    name.split(separates).map(ident).collect()
}
