//! Reads a collection for a first copy, a repair or a verification, in ranges of its `_id` index.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, exec_err};
use futures::TryStreamExt;
use mongodb::bson::{Bson, Document, doc};

use super::documents::DocumentLayout;
use super::fields::Fields;
use super::id::{ID, identity};
use super::link::{MongoLink, damaged, documents_of, failure, repeated_id, time_of};
use crate::source::database::{KeyBound, ReadFacts, ReadSpan, TableRead, TableReader};
use crate::source::{Offset, Op, Sink, SourceName, SourceSchema, transient};

/// So many of the first and of the last documents give a collection its first columns.
const SAMPLED: i32 = 500;

impl MongoLink {
    pub async fn sampled(&self, name: &SourceName) -> Result<Arc<SourceSchema>> {
        let mut layout = DocumentLayout::new(self, name);
        for order in [1, -1] {
            let query = doc! {"sort": {ID: order}, "limit": SAMPLED, "batchSize": SAMPLED, "singleBatch": true};
            self.learn_fields(query, &mut layout).await?;
        }
        Ok(layout.schema)
    }

    /// Learns the fields of the documents that a query finds.
    async fn learn_fields(&self, query: Document, layout: &mut DocumentLayout) -> Result<()> {
        let mut cursor = self.find(&layout.schema.name, query).await.map_err(failure)?;
        while let Some(batch) = cursor.try_next().await.map_err(failure)? {
            let mut cells = Vec::new();
            documents_of(&batch)?.into_iter().try_for_each(|it| layout.learn(it, &mut cells))?;
        }
        Ok(())
    }

    /// The server's estimates of its rows and bytes.
    pub async fn size(&self, name: &SourceName) -> Result<(u64, u64)> {
        let statistics = doc! {"$collStats": {"storageStats": {}}};
        let sums = doc! {"$group": {ID: 0, "rows": {"$sum": "$storageStats.count"}, "bytes": {"$sum": "$storageStats.size"}}};
        let collection = self.client.database(&name.database).collection::<Document>(&name.table);
        let found = async { collection.aggregate([statistics, sums]).await?.try_next().await };
        // A role of the user's own making need not allow statistics.
        let found = found.await.ok().flatten().unwrap_or_default();
        let number = |name| match found.get(name) {
            Some(Bson::Int32(number)) => *number as u64,
            Some(Bson::Int64(number)) => *number as u64,
            Some(Bson::Double(number)) => *number as u64,
            _ => 0,
        };
        Ok((number("rows"), number("bytes")))
    }
}

#[async_trait]
impl TableReader for MongoLink {
    async fn open(&self, name: &SourceName) -> Result<Arc<dyn TableRead>> {
        let since = self.now().await?;
        let Some(found) = self.collections(&name.database, Some(&name.table)).await?.pop() else {
            return Err(transient(format!("{name} was dropped as it was to be read")));
        };
        let ((rows, bytes), schema) =
            (self.size(name).await?, DocumentLayout::new(self, name).schema);
        // A router takes bounds only on the key of its shards.
        let has_ranges = found.has_id_index && !self.is_sharded();
        let facts = ReadFacts { schema, has_ranges, is_new_to_log: false, rows, bytes };
        Ok(Arc::new(MongoRead { link: self.clone(), facts, since }))
    }

    fn learnt(&self, name: &SourceName) -> serde_json::Value {
        self.fields(name).lock().definition()
    }

    fn recall(&self, name: &SourceName, learnt: &serde_json::Value) -> Result<Option<String>> {
        let (earlier, fields) = (Fields::parse(learnt, name)?, self.fields(name));
        let mut fields = fields.lock();
        fields.recall(&earlier);
        Ok(fields.respelling_since(&earlier))
    }
}

struct MongoRead {
    link: MongoLink,
    facts: ReadFacts,
    since: Offset,
}

/// A range includes its lower bound and excludes its upper one. The trait asks for the reverse, but
/// either way the ranges cover each document once.
#[async_trait]
impl TableRead for MongoRead {
    fn facts(&self) -> &ReadFacts {
        &self.facts
    }

    async fn bound(&self, after: Option<&KeyBound>, rows: u64) -> Result<Option<KeyBound>> {
        let mut query = range(after, None)?;
        query.extend(
            doc! {"projection": {ID: 1}, "skip": rows as i64, "limit": 1, "singleBatch": true},
        );
        let mut cursor = self.link.find(&self.facts.schema.name, query).await.map_err(failure)?;
        let Some(batch) = cursor.try_next().await.map_err(failure)? else { return Ok(None) };
        Ok(documents_of(&batch)?.first().map(|key| KeyBound(vec![hex::encode(key.as_bytes())])))
    }

    async fn read_range(
        &self,
        after: Option<&KeyBound>,
        last: Option<&KeyBound>,
        sink: &mut Sink,
    ) -> Result<()> {
        self.push(range(after, last)?, sink).await?;
        // A range without an upper bound leaves out the id MaxKey, so that is read on its own.
        match (after, last) {
            (Some(_), None) => self.push(doc! {"filter": {ID: Bson::MaxKey}}, sink).await,
            _ => Ok(()),
        }
    }

    /// A cursor is no snapshot, but every row has a key, and so the whole log can be replayed over
    /// it.
    async fn read_snapshot(&self, _exact: bool, sink: &mut Sink) -> Result<ReadSpan> {
        let query = if self.link.is_sharded() {
            // Under the collection's own collation, another spelling could lie between two equal
            // ids.
            doc! {"sort": {ID: 1}, "collation": {"locale": "simple"}}
        } else {
            Document::new()
        };
        self.push(query, sink).await?;
        Ok(ReadSpan { from: Offset::default(), to: Offset(u64::MAX, 0) })
    }
}

impl MongoRead {
    async fn push(&self, mut query: Document, sink: &mut Sink) -> Result<()> {
        let name = &self.facts.schema.name;
        // Under a weaker read concern, a document could be rolled back, and the log would never say
        // so.
        query.insert(
            "readConcern",
            doc! {"level": "majority", "afterClusterTime": time_of(self.since)},
        );
        let (mut layout, is_sharded, mut last_id) =
            (DocumentLayout::new(&self.link, name), self.link.is_sharded(), None);
        let mut cursor = self.link.find(name, query).await.map_err(failure)?;
        while let Some(batch) = cursor.try_next().await.map_err(failure)? {
            let mut cells = Vec::new();
            for document in documents_of(&batch)? {
                layout.learn(document, &mut cells)?;
                layout.push(document, Op::Insert, &cells, sink)?;
                if is_sharded && last_id.replace(identity(cells[0]).map_err(damaged)?) == last_id {
                    return exec_err!("{}", repeated_id(name));
                }
                if let Some(cause) = layout.respelling.take() {
                    // All fields are learnt before the read starts over. Otherwise each field that
                    // widens would cost another attempt.
                    self.link.learn_fields(Document::new(), &mut layout).await?;
                    return Err(transient(cause));
                }
                if sink.is_full() {
                    sink.spill().await?;
                }
            }
        }
        Ok(())
    }
}

fn range(from: Option<&KeyBound>, until: Option<&KeyBound>) -> Result<Document> {
    let mut query = doc! {"hint": {ID: 1}};
    for (name, bound) in [("min", from), ("max", until)] {
        if let Some(KeyBound(parts)) = bound {
            let bytes = hex::decode(parts.concat()).map_err(damaged)?;
            query.insert(name, Document::from_reader(&bytes[..]).map_err(damaged)?);
        }
    }
    Ok(query)
}
