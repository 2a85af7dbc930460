//! Makes rows of documents, and widens the collection's [fields](super::fields) for any that needs
//! it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err};
use mongodb::bson::{RawBsonRef as Value, RawDocument};
use parking_lot::Mutex;

use super::fields::Fields;
use super::id::{ID, Ids};
use super::link::MongoLink;
use super::value::{self, BsonKind, is_json};
use crate::source::{Op, Sink, SourceName, SourceSchema, TypeMapping};

/// One task's copy of a collection's fields, by which it turns documents into rows without a lock.
pub struct DocumentLayout {
    pub schema: Arc<SourceSchema>,
    shared: Arc<Mutex<Fields>>,
    fields: Fields,
    places: HashMap<String, usize>,
    mapping: TypeMapping,
    /// Why the rows so far must be read again: a field has widened to a type that spells its old
    /// values differently. The caller takes the reason and reports it.
    pub respelling: Option<String>,
}

/// The id of a document, and then a value for each field.
pub type Cells<'a> = Vec<Value<'a>>;

impl DocumentLayout {
    pub fn new(link: &MongoLink, name: &SourceName) -> Self {
        let fields = link.fields(name).lock().clone();
        Self::starting_at(fields, link, name)
    }

    pub fn starting_at(fields: Fields, link: &MongoLink, name: &SourceName) -> Self {
        Self {
            schema: fields.schema(name, &link.mapping),
            shared: link.fields(name),
            places: places_of(&fields),
            fields,
            mapping: link.mapping,
            respelling: None,
        }
    }

    /// Copies the fields that other tasks have learnt. Tells whether anything changed.
    pub fn refresh(&mut self) -> bool {
        let shared = Arc::clone(&self.shared);
        let shared = shared.lock();
        if *shared == self.fields {
            return false;
        }
        self.note_respelling(shared.respelling_since(&self.fields));
        self.fields.clone_from(&shared);
        self.schema = self.fields.schema(&self.schema.name, &self.mapping);
        self.places = places_of(&self.fields);
        true
    }

    fn note_respelling(&mut self, cause: Option<String>) {
        self.respelling = self.respelling.take().or(cause);
    }

    /// Widens the fields until they hold the document, which is then in `cells`.
    #[inline]
    pub fn learn<'a>(&mut self, document: &'a RawDocument, cells: &mut Cells<'a>) -> Result<()> {
        while !self.spread(document, cells).map_err(|error| self.unreadable(error))? {
            let shared = Arc::clone(&self.shared);
            let mut known = shared.lock();
            let wider = known.with(document, &self.schema.name, &self.mapping)?;
            // Another task may have stored a field that this one has not yet heard of.
            self.note_respelling(wider.respelling_since(&known));
            *known = wider;
            drop(known);
            self.refresh();
        }
        Ok(())
    }

    /// Pushes the document that was last given to `learn`, with the cells that it filled. For a
    /// delete, the document has only the key.
    #[inline]
    pub fn push(
        &mut self,
        document: &RawDocument,
        op: Op,
        cells: &Cells,
        sink: &mut Sink,
    ) -> Result<()> {
        let whole = if op.is_new() { Value::Document(document) } else { Value::Null };
        let mut rows = sink.rows(&self.schema);
        // The last column takes `whole` only if documents are kept whole: otherwise none is left.
        let mut pairs = cells.iter().chain([&whole]).zip(rows.columns());
        let key = pairs.next().map_or(Ok(()), |(id, column)| self.fields.ids.push(*id, column));
        if let Err(error) =
            key.and_then(|()| pairs.try_for_each(|(cell, column)| value::push(*cell, column)))
        {
            // The columns are of different lengths now, so the next row starts a part of its own.
            self.schema = Arc::new(SourceSchema::clone(&self.schema));
            return Err(self.unreadable(error));
        }
        rows.end(op);
        Ok(())
    }

    /// Puts the document's values into `cells`. Gives false if the fields must widen first.
    #[inline]
    fn spread<'a>(
        &self,
        document: &'a RawDocument,
        cells: &mut Cells<'a>,
    ) -> mongodb::bson::error::Result<bool> {
        let Fields { ids, kinds, keeps_whole } = &self.fields;
        cells.clear();
        cells.resize(kinds.len() + 1, Value::Null);
        let mut next = 0;
        for member in document {
            let (name, value) = member?;
            // Fields nearly always come in the same order, which saves hashing the name.
            let place = match (name.as_str(), kinds.get(next)) {
                (ID, _) if ids.join(Ids::of(value)) != *ids => return Ok(false),
                (ID, _) => {
                    cells[0] = value;
                    continue;
                }
                _ if *keeps_whole => continue,
                (name, Some((expected, _))) if name == expected => Some(next),
                (name, _) => self.places.get(name).copied(),
            };
            let holds = |kind: BsonKind| {
                kind == BsonKind::Text
                    || kind == BsonKind::Json && is_json(value)
                    || BsonKind::of(value).is_none_or(|it| kind.join(it) == kind)
            };
            match place {
                Some(place) if holds(kinds[place].1) => {
                    (cells[place + 1], next) = (value, place + 1)
                }
                None if BsonKind::of(value).is_none() => {}
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    fn unreadable(&self, cause: impl std::fmt::Display) -> datafusion::common::DataFusionError {
        exec_datafusion_err!(
            "a document of {} cannot be read: {cause}. Find it with the command validate, and replace it",
            self.schema.name
        )
    }
}

fn places_of(fields: &Fields) -> HashMap<String, usize> {
    fields.kinds.iter().enumerate().map(|(place, (name, _))| (name.clone(), place)).collect()
}
