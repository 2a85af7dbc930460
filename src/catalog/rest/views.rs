//! The views of a service. One that has no views, or hides them from us, has none to list or read.

use datafusion::common::{Result, not_impl_err};
use serde_json::json;

use super::{Repeat, RestCall};
use super::{Rest, identifier};
use crate::format::view::ViewSchema;
use crate::table::TableName;

fn call_to(name: &TableName) -> RestCall {
    RestCall::to(&["databases", &name.database, "views", &name.table])
}

impl Rest {
    pub async fn fetch_view_names(&self, database: &str) -> Result<Vec<String>> {
        match self.client.list(RestCall::to(&["databases", database, "views"]), "views").await {
            Err(it) if it.is_missing() || it.is_unsupported() || it.is_forbidden() => {
                Ok(Vec::new())
            }
            names => Ok(names?),
        }
    }

    pub async fn fetch_view(&self, name: &TableName) -> Result<Option<ViewSchema>> {
        let mut reply = match self.client.send(&call_to(name)).await {
            Err(it) if it.is_missing() || it.is_unsupported() || it.is_forbidden() => {
                return Ok(None);
            }
            reply => reply?,
        };
        let view =
            ViewSchema::from_value(reply.get_mut("schema").map(|it| it.take()).unwrap_or_default());
        view.map(Some).map_err(|error| error.context(format!("cannot read the view {name}")))
    }

    /// Returns false if it exists.
    pub async fn post_view(&self, name: &TableName, view: &ViewSchema) -> Result<bool> {
        self.store_default_database(name).await?;
        let body = json!({"identifier": identifier(name), "schema": view});
        let call = RestCall::to(&["databases", &name.database, "views"]).post(body);
        let took_effect =
            || async { Ok(self.fetch_view(name).await?.is_some_and(|it| it.query == view.query)) };
        match self.client.change(call, Repeat::Harmless, took_effect).await? {
            Err(failure) if failure.is_taken() => Ok(false),
            Err(failure) if failure.is_unsupported() => {
                not_impl_err!(
                    "the REST catalog at {} stores no views: use CREATE TEMPORARY VIEW",
                    self.client.uri()
                )
            }
            sent => Ok(sent.map(|()| true)?),
        }
    }

    /// Returns false if there was no such view.
    pub async fn remove_view(&self, name: &TableName) -> Result<bool> {
        let took_effect = || async { Ok(self.fetch_view(name).await?.is_none()) };
        match self.client.change(call_to(name).delete(), Repeat::Harmful, took_effect).await? {
            Err(failure) if failure.is_missing() || failure.is_unsupported() => Ok(false),
            sent => Ok(sent.map(|()| true)?),
        }
    }
}
