//! Tags and rollback through the service.
//!
//! A tag may be a file that the service has not heard of, since Java's procedures write those,
//! or a record of the service that has no file. Both count.

use std::time::Duration;

use chrono::{DateTime, Local};
use datafusion::common::Result;
use serde_json::{Value, json};

use super::{Repeat, RestCall, RestTable};
use crate::format::options::parse_duration;
use crate::format::paths::check_name;
use crate::format::snapshot::{Snapshot, Tag};
use crate::table::Table;
use crate::table::storage::concurrently;

impl RestTable {
    /// Adds the tags that only the service has, and keeps all in the order of their names.
    pub(super) async fn add_tags(&self, table: &Table, tags: &mut Vec<Tag>) -> Result<()> {
        let mut names =
            match self.client.list(RestCall::to_table(table.name(), &["tags"]), "tags").await {
                Err(failure) if failure.is_unsupported() => return Ok(()),
                names => names?,
            };
        names.retain(|name| !tags.iter().any(|tag| tag.name == *name));
        let found = concurrently(names.iter().map(|name| self.tag(table, name))).await?;
        tags.extend(found.into_iter().flatten());
        tags.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(())
    }

    pub(super) async fn tag(&self, table: &Table, name: &str) -> Result<Option<Tag>> {
        check_name("tag", name)?;
        let reply = match self.client.send(&RestCall::to_table(table.name(), &["tags", name])).await
        {
            Err(failure) if failure.is_missing() || failure.is_unsupported() => return Ok(None),
            reply => reply?,
        };
        let created = reply["tagCreateTime"].as_i64().and_then(DateTime::from_timestamp_millis);
        Ok(Some(Tag {
            name: name.to_owned(),
            snapshot: Snapshot::clone(&*self.parse_snapshot(table, &reply["snapshot"])?),
            create_time: created.map(|time| time.with_timezone(&Local).naive_local()),
            time_retained: reply["tagTimeRetained"].as_str().and_then(parse_duration),
        }))
    }

    /// Tells whether the name was free. `None` if the service keeps no tags, and leaves them to us.
    pub(super) async fn post_tag(&self, table: &Table, tag: &Tag) -> Result<Option<bool>> {
        let in_millis = |time: Duration| format!("{} ms", time.as_millis());
        let call = RestCall::to_table(table.name(), &["tags"]).post(json!({
            "tagName": tag.name,
            "snapshotId": tag.snapshot.id,
            "timeRetained": tag.time_retained.map(in_millis),
        }));
        let took_effect = || async {
            Ok(self
                .tag(table, &tag.name)
                .await?
                .is_some_and(|found| found.snapshot.is_same_commit(&tag.snapshot)))
        };
        match self.client.change(call, Repeat::Harmless, took_effect).await? {
            Err(failure) if failure.is_unsupported() => Ok(None),
            Err(failure) if failure.is_taken() => Ok(Some(false)),
            sent => Ok(sent.map(|()| Some(true))?),
        }
    }

    pub(super) async fn remove_tag(&self, table: &Table, name: &str) -> Result<()> {
        let call = RestCall::to_table(table.name(), &["tags", name]).delete();
        let took_effect = || async { Ok(self.tag(table, name).await?.is_none()) };
        match self.client.change(call, Repeat::Harmless, took_effect).await? {
            Err(failure) if failure.is_missing() || failure.is_unsupported() => Ok(()),
            sent => Ok(sent?),
        }
    }

    /// `tag` is one that holds the target, which may itself have expired.
    pub(super) async fn post_rollback(
        &self,
        table: &Table,
        target: &Snapshot,
        tag: Option<&str>,
    ) -> Result<()> {
        let instant: Value = match tag {
            Some(name) if !table.still_has(target).await? => {
                json!({"type": "tag", "tagName": name})
            }
            _ => json!({"type": "snapshot", "snapshotId": target.id}),
        };
        let from = self.fetch_latest(table).await?.map(|latest| latest.id);
        let call = RestCall::to_table(table.name(), &["rollback"])
            .post(json!({"instant": instant, "fromSnapshot": from}));
        let took_effect = || async {
            Ok(self.fetch_latest(table).await?.is_some_and(|now| now.is_same_commit(target)))
        };
        Ok(self.client.change(call, Repeat::Harmful, took_effect).await??)
    }
}
