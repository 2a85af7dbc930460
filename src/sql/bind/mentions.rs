//! Finds the places where a statement names a table, and opens each table once, with its hints.

use std::collections::hash_map::Entry;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, Result, ScalarValue, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    self, Ident, ObjectName, ObjectNamePart, TableFactor, VisitorMut,
};
use itertools::Itertools;

use super::opened::OpenedTables;
use super::{flow, key, with_our_casts};
use crate::sql::ast::table_alias;
use crate::sql::files::{self, Purpose};
use crate::sql::names::exactly;
use crate::sql::parse::{AsOf, Hint, Hints};
use crate::sql::statement::{Name, WithOptions};
use crate::sql::{Engine, values, zone};

/// One place where a statement names a table.
pub struct TableMention {
    written: Name,
    /// The name that the planner sees. A table with a hint gets a unique one, since the statement
    /// may also read the same table with another hint.
    planned: ObjectName,
    hint: Hint,
}

/// Collects the tables that a statement names, and gives each the hint that follows it.
pub struct MentionCollector {
    pub hints: Hints,
    pub found: Vec<TableMention>,
    /// Whether the next relation name belongs to the table factor that was just handled.
    seen: bool,
}

impl MentionCollector {
    pub fn new(hints: Hints) -> Self {
        Self { hints, found: Vec::new(), seen: false }
    }

    /// Records a mention. If a hint makes it rename the table, it returns the original name.
    fn add(&mut self, name: &mut ObjectName, alias: Option<&Ident>) -> Result<Option<Ident>> {
        let written: Name = name.0.iter().filter_map(ObjectNamePart::as_ident).cloned().collect();
        let hint = self.hints.take(written.last(), alias)?;
        let own_name = written.last().filter(|_| hint != Hint::default()).cloned();
        if let (Some(own_name), Some(last)) = (&own_name, name.0.last_mut()) {
            let numbered = format!("{}@{}", own_name.value, self.found.len() + 1);
            *last = ObjectNamePart::Identifier(exactly(numbered));
        }
        self.found.push(TableMention { written, planned: name.clone(), hint });
        Ok(own_name)
    }
}

impl VisitorMut for MentionCollector {
    type Break = DataFusionError;

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Self::Break> {
        let TableFactor::Table { name, alias, args, .. } = factor else {
            return ControlFlow::Continue(());
        };
        self.seen = true;
        if args.is_some() {
            return ControlFlow::Continue(());
        }
        flow(self.add(name, alias.as_ref().map(|alias| &alias.name)).map(|own_name| {
            if let (Some(name), None) = (own_name, &alias) {
                *alias = Some(table_alias(name));
            }
        }))
    }

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<Self::Break> {
        if std::mem::take(&mut self.seen) {
            return ControlFlow::Continue(());
        }
        flow(self.add(name, None).map(drop))
    }
}

pub async fn open_all(
    engine: &Engine,
    state: &SessionState,
    mentions: &[TableMention],
    purpose: Purpose,
) -> Result<OpenedTables> {
    let mut tables = OpenedTables::new();
    for mention in mentions {
        let key = key(state, &mention.planned)?;
        if *key.schema == *"information_schema" {
            if mention.hint != Hint::default() {
                return plan_err!("information_schema takes no OPTIONS or AS OF");
            }
            for catalog in engine.paimon_catalogs() {
                catalog.refresh().await?;
            }
        } else if let Entry::Vacant(unopened) = tables.entry(key) {
            if let Some(provider) = open_mention(engine, state, mention, purpose).await? {
                unopened.insert(provider);
            }
        } else {
            check_same_table(engine, mention, mentions, state).await?;
        }
    }
    Ok(tables)
}

/// Opens whatever a query would find under this name.
pub async fn open(engine: &Engine, name: &Name) -> Result<Arc<dyn TableProvider>> {
    let state = engine.context.state();
    let planned = ObjectName::from(name.clone());
    let mention = TableMention { written: name.clone(), planned, hint: Hint::default() };
    let key = key(&state, &mention.planned)?;
    let found = match &*key.schema {
        "information_schema" => state.schema_for_ref(key.clone())?.table(&key.table).await?,
        _ => open_mention(engine, &state, &mention, Purpose::Query).await?,
    };
    found.ok_or_else(|| engine.no_table(name))
}

/// Finding nothing is not always an error, since the name may be that of a WITH query.
async fn open_mention(
    engine: &Engine,
    state: &SessionState,
    mention: &TableMention,
    purpose: Purpose,
) -> Result<Option<Arc<dyn TableProvider>>> {
    let options = options_of(state, &mention.hint)?;
    engine.access.check_hints(&options)?;
    let path = match &mention.written[..] {
        [only] if only.quote_style.is_some() && only.value.contains(['.', '/']) => Some(only),
        _ => None,
    };
    let sure_path = path.filter(|path| path.quote_style == Some('\'') || path.value.contains('/'));
    if sure_path.is_none() {
        let (place, table) = engine.place_of(&mention.written)?;
        if let Some((_, provider)) = place.open(engine, table, &options).await? {
            return Ok(Some(provider));
        }
    }
    // A name in single quotes that no table has may be a folder, even without a dot or slash.
    let folder =
        || mention.written.iter().exactly_one().ok().filter(|it| it.quote_style == Some('\''));
    let file = match path.or_else(folder) {
        Some(path) => {
            engine.access.check_files()?;
            files::open(state, &path.value, options.clone(), purpose).await?
        }
        None => None,
    };
    match (file, sure_path) {
        (None, Some(path)) => plan_err!("there is no file '{}'", path.value),
        (None, None) if !options.is_empty() => Err(engine.no_table(&mention.written)),
        (file, _) => Ok(file),
    }
}

/// Refuses two tables whose unquoted names differ only in case, as the planner would confuse them.
async fn check_same_table(
    engine: &Engine,
    mention: &TableMention,
    all: &[TableMention],
    state: &SessionState,
) -> Result<()> {
    let own_key = key(state, &mention.planned)?;
    let first = all.iter().find(|other| key(state, &other.planned).is_ok_and(|key| key == own_key));
    let spelling = |mention: &TableMention| mention.written.last().map(|table| table.value.clone());
    let Some(first) = first.filter(|first| spelling(first) != spelling(mention)) else {
        return Ok(());
    };
    let mut names = Vec::new();
    for mention in [first, mention] {
        let (place, table) = engine.place_of(&mention.written)?;
        names.push(place.table_name(table).await?);
    }
    if names[0] == names[1] {
        return Ok(());
    }
    plan_err!("the tables {} and {} differ only in case: quote both names", names[0], names[1])
}

fn options_of(state: &SessionState, hint: &Hint) -> Result<WithOptions> {
    let mut options = hint.options.clone();
    let (key, value) = match &hint.as_of {
        None => return Ok(options),
        Some(AsOf::Snapshot(id)) => ("scan.snapshot-id", id.clone()),
        Some(AsOf::Version(version)) => ("scan.version", version.clone()),
        Some(AsOf::Timestamp(time)) => {
            ("scan.timestamp-millis", epoch_millis(state, time)?.to_string())
        }
    };
    match options.insert(key.to_owned(), value) {
        Some(_) => plan_err!("AS OF and the hint '{key}' both say what to read: keep one"),
        None => Ok(options),
    }
}

/// A number is seconds, as in Spark. A time without a zone is in the session's.
fn epoch_millis(state: &SessionState, time: &ast::Expr) -> Result<i64> {
    let value = values::constant(state, with_our_casts(state, time.clone())?)?;
    let zone = zone::of(state);
    let value = match value.data_type() {
        number if number.is_integer() => value
            .cast_to(&DataType::Int64)?
            .cast_to(&DataType::Timestamp(TimeUnit::Second, Some("UTC".into())))?,
        number if number.is_numeric() => ScalarValue::Null,
        _ => value,
    };
    match value.cast_to(&DataType::Timestamp(TimeUnit::Millisecond, Some(zone.into())))? {
        ScalarValue::TimestampMillisecond(Some(millis), _) => Ok(millis),
        _ => plan_err!("TIMESTAMP AS OF needs a time, or whole seconds since 1970, not {time}"),
    }
}
