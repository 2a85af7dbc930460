//! Finds the tables of a message source, which only reading its messages reveals.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::{Result, internal_err};
use tokio::sync::mpsc;

use super::change::{Chunk, Part};
use super::{
    Connector, Position, Resume, Selector, Sink, Source, SourceName, SourceSchema, Subscription,
};

/// Reads every message, and gives the last schema of each table. `None` matches any name.
pub async fn last_schemas(
    connector: &(impl Connector + ?Sized),
    database: Option<&str>,
    table: Option<&str>,
) -> Result<BTreeMap<SourceName, Arc<SourceSchema>>> {
    let subscription = Subscription {
        selector: Selector::named(database, table)?,
        mapping: Default::default(),
        target: String::new(),
        has_one_target: false,
        streaming: false,
        interval: Default::default(),
        skip_corrupt: true,
    };
    let Source::Messages(mut source) = connector.open(subscription).await? else {
        return internal_err!("a database lists its own tables");
    };
    let (sender, mut receiver) = mpsc::channel::<Chunk>(1);
    let read = async move {
        let mut sink = Sink::new(sender);
        source
            .follow(Resume { from: Some(Position::default()), ..Resume::default() }, &mut sink)
            .await?;
        sink.flush().await
    };
    let gather = async {
        let mut schemas = BTreeMap::new();
        while let Some(chunk) = receiver.recv().await {
            for part in chunk.parts {
                if let Part::Rows(changes) = part {
                    schemas.insert(changes.schema.name.clone(), changes.schema);
                }
            }
        }
        schemas
    };
    let (read, schemas) = futures::join!(read, gather);
    read.map(|()| schemas)
}
