//! The table that a call names, or the tables of a database.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::Ident;
use regex::Regex;

use super::arguments::Arguments;
use crate::catalog::DEFAULT_DATABASE;
use crate::sql::Engine;
use crate::sql::names::exactly;
use crate::sql::statement::Name;

/// The name of the argument `table`, in the catalog of the call.
pub fn table(engine: &Engine, catalog: Option<&Ident>, arguments: &Arguments) -> Result<Name> {
    let mut name = split_name(arguments.required("table")?);
    if let Some(catalog) = catalog {
        if name.len() == 1 {
            let is_current = engine.catalog(Some(catalog))?.0 == engine.current_catalog();
            let database =
                if is_current { engine.current_database() } else { DEFAULT_DATABASE.into() };
            name.insert(0, exactly(database));
        }
        name.insert(0, catalog.clone());
    }
    Ok(name)
}

/// The tables of the database that a call names, as `database => 'shop'` or as `'shop.*'`. A plain
/// `'shop'` counts if no table is called so. `None` if it names one table.
pub async fn of_database(
    engine: &Engine,
    catalog: Option<&Ident>,
    arguments: &Arguments,
) -> Result<Option<Vec<Name>>> {
    let in_catalog = |text| catalog.cloned().into_iter().chain(split_name(text)).collect::<Name>();
    let database = match (arguments.text("database"), arguments.text("table")) {
        (Some(database), None) => in_catalog(database),
        (Some(_), Some(_)) => return plan_err!("give either table or database"),
        (None, Some(text)) if let Some(database) = text.strip_suffix(".*") => in_catalog(database),
        (None, Some(text))
            if split_name(text).len() == 1
                && engine.find_table(&table(engine, catalog, arguments)?).await?.is_none()
                && engine.place(&in_catalog(text))?.find_database().await?.1 =>
        {
            in_catalog(text)
        }
        _ => return Ok(None),
    };
    tables_in(engine, &database).await.map(Some)
}

/// The tables that the patterns of `sys.compact_database` choose.
pub async fn matching(
    engine: &Engine,
    catalog: Option<&Ident>,
    arguments: &Arguments,
) -> Result<Vec<Name>> {
    let databases = arguments.pattern("including_databases")?;
    let (wanted, spared) =
        (arguments.pattern("including_tables")?, arguments.pattern("excluding_tables")?);
    let mut names = Vec::new();
    for database in engine.catalog(catalog)?.1.databases().await? {
        if databases.as_ref().is_none_or(|pattern| pattern.is_match(&database)) {
            let place: Name = catalog.cloned().into_iter().chain([exactly(&database)]).collect();
            names.extend(tables_in(engine, &place).await?.into_iter().filter(|name| {
                let own = &name[name.len() - 1].value;
                // Flink's patterns match a table's own name, and Spark's its database too.
                let matches = |pattern: &Regex| {
                    pattern.is_match(own) || pattern.is_match(&format!("{database}.{own}"))
                };
                wanted.as_ref().is_none_or(matches) && !spared.as_ref().is_some_and(matches)
            }));
        }
    }
    Ok(names)
}

async fn tables_in(engine: &Engine, database: &[Ident]) -> Result<Vec<Name>> {
    let place = engine.place(database)?;
    let database = place.existing_database().await?;
    let tables = place.paimon()?.stored().list_tables(&database).await?;
    Ok(tables
        .iter()
        .map(|table| [&place.catalog_name, &database, table].map(exactly).into())
        .collect())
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
