//! Statements on catalogs and databases: CREATE, DROP and USE.

use std::sync::Arc;

use datafusion::catalog::CatalogProviderList;
use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::Ident;

use super::names::AnyCatalog;
use super::statement::{Name, WithOptions};
use super::{Engine, views};
use crate::catalog::DEFAULT_DATABASE;
use crate::provider::catalog::PaimonCatalog;
use crate::source::SourceCatalog;

impl Engine {
    pub fn register(&self, name: &str, catalog: PaimonCatalog) {
        self.adopt(&catalog);
        self.catalogs.register_catalog(name.to_owned(), Arc::new(catalog));
    }

    pub(super) fn adopt(&self, catalog: &PaimonCatalog) {
        let location = catalog.stored().location().to_owned();
        catalog.join_session(views::planner(self.context.state_weak_ref(), location));
    }

    pub fn paimon_catalogs(&self) -> Vec<PaimonCatalog> {
        let names = self.catalogs.catalog_names().into_iter();
        let providers = names.filter_map(|name| self.catalogs.catalog(&name));
        providers.filter_map(|provider| provider.downcast_ref().cloned()).collect()
    }

    /// Makes a catalog and a database the current ones. `None` stands for the default database.
    pub fn enter(&self, catalog: &str, database: Option<&str>) {
        let state = self.context.state_ref();
        let mut state = state.write();
        let current = &mut state.config_mut().options_mut().catalog;
        current.default_catalog = catalog.to_owned();
        current.default_schema = database.unwrap_or(DEFAULT_DATABASE).to_owned();
    }
}

pub fn create(
    engine: &Engine,
    name: &Ident,
    if_not_exists: bool,
    mut options: WithOptions,
) -> Result<()> {
    match engine.catalog(Some(name)) {
        Ok(_) if if_not_exists => return Ok(()),
        Ok((name, _)) => return plan_err!("the catalog {name} already exists"),
        Err(_) => {}
    }
    let types = || format!("'paimon', '{}'", SourceCatalog::TYPES.join("', '"));
    match options.get("type").map(String::as_str) {
        Some("paimon") => {
            options.remove("type");
            engine.register(&name.value, PaimonCatalog::with_options(options)?);
        }
        Some(kind) if SourceCatalog::TYPES.contains(&kind) => {
            let source = SourceCatalog::open(&name.value, options)?;
            engine.sources.write().insert(name.value.clone(), source);
        }
        Some(kind) => {
            return plan_err!("there is no catalog of 'type' = '{kind}', only {}", types());
        }
        None => return plan_err!("a catalog needs the option 'type': one of {}", types()),
    }
    Ok(())
}

/// Forgets the catalog, and leaves its data as it is.
pub fn drop(engine: &Engine, name: &Ident, if_exists: bool) -> Result<()> {
    let name = match engine.catalog(Some(name)) {
        Err(_) if if_exists => return Ok(()),
        found => found?.0,
    };
    if name == engine.current_catalog() {
        return plan_err!("the catalog {name} is in use: USE CATALOG another one first");
    }
    engine.sources.write().remove(&name);
    engine.catalogs.remove(&name);
    Ok(())
}

pub fn use_catalog(engine: &Engine, name: &Ident) -> Result<()> {
    let (name, catalog) = engine.catalog(Some(name))?;
    let database = match &catalog {
        AnyCatalog::Paimon(_) => None,
        AnyCatalog::Source(source) => source.default_database().map(str::to_owned),
        AnyCatalog::Foreign(foreign) => {
            foreign.schema_names().into_iter().min_by_key(|name| (name != "public", name.clone()))
        }
    };
    engine.enter(&name, database.as_deref());
    Ok(())
}

pub async fn use_database(engine: &Engine, name: Name) -> Result<()> {
    let place = engine.place(&name)?;
    match (place.find_database().await?, &name[..]) {
        ((database, true), _) => engine.enter(&place.catalog_name, Some(&database)),
        // As in Spark, a lone name that is no database may be a catalog.
        (_, [catalog]) if engine.catalog(Some(catalog)).is_ok() => use_catalog(engine, catalog)?,
        _ => return plan_err!("there is no database {place}"),
    }
    Ok(())
}

pub async fn create_database(engine: &Engine, name: Name, if_not_exists: bool) -> Result<()> {
    let place = engine.place(&name)?;
    let catalog = place.paimon()?.stored();
    let (database, exists) = place.find_database().await?;
    let created = !exists && catalog.create_database(&database).await?;
    if created || if_not_exists { Ok(()) } else { plan_err!("the database {place} already exists") }
}

pub async fn drop_database(
    engine: &Engine,
    name: Name,
    if_exists: bool,
    cascade: bool,
) -> Result<()> {
    let place = engine.place(&name)?;
    let catalog = place.paimon()?;
    let (database, _) = place.find_database().await?;
    if !catalog.stored().drop_database(&database, cascade).await? && !if_exists {
        return plan_err!("there is no database {place}");
    }
    catalog.forget_database(&database);
    if (engine.current_catalog(), engine.current_database())
        == (place.catalog_name.clone(), database)
    {
        engine.enter(&place.catalog_name, None);
    }
    Ok(())
}
