//! The top-level fields that a collection has shown, and their types. They only ever widen.

use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use mongodb::bson::RawDocument;
use serde::{Deserialize, Serialize};

use super::id::{ID, Ids};
use super::link::damaged;
use super::value::{BsonKind, is_json};
use crate::format::schema::is_reserved_name;
use crate::format::types::{DataType, TypeKind};
use crate::source::schema::Variety;
use crate::source::{SourceColumn, SourceName, SourceSchema, TypeMapping};

const MOST_FIELDS: usize = 1000;
const DOCUMENT: &str = "document";
const KEEP_WHOLE: &str =
    "keep each document in one column, with the hint 'whole-documents' = 'true'";

/// The columns of a collection, in the form that is stored with the position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fields {
    pub ids: Ids,
    /// Without `_id`. A field that has only ever been NULL is not among them.
    pub kinds: Vec<(String, BsonKind)>,
    /// Whether the only other column is the document as JSON.
    pub keeps_whole: bool,
}

impl Fields {
    pub fn new(keeps_whole: bool) -> Self {
        Self { ids: Ids::default(), kinds: Vec::new(), keeps_whole }
    }

    pub fn parse(definition: &serde_json::Value, name: &SourceName) -> Result<Self> {
        Self::deserialize(definition).map_err(|error| {
            exec_datafusion_err!("cannot read the stored fields of {name}: {error}")
        })
    }

    pub fn definition(&self) -> serde_json::Value {
        serde_json::json!(self)
    }

    /// These fields, widened to hold this document too.
    pub fn with(
        &self,
        document: &RawDocument,
        collection: &SourceName,
        mapping: &TypeMapping,
    ) -> Result<Self> {
        let mut wider = self.clone();
        for member in document {
            let (name, value) = member.map_err(damaged)?;
            match (name.as_str(), BsonKind::of(value)) {
                (ID, _) => wider.ids = wider.ids.join(Ids::of(value)),
                (name, Some(_))
                    if !self.keeps_whole && (name.trim().is_empty() || is_reserved_name(name)) =>
                {
                    return exec_err!(
                        "{collection} has a field '{name}', which no column can be named: {KEEP_WHOLE}"
                    );
                }
                (name, _) if !self.keeps_whole && mapping.json_to_variant && is_json(value) => {
                    wider.widen(name, BsonKind::Json)
                }
                (name, Some(kind)) if !self.keeps_whole => wider.widen(name, kind),
                _ => {}
            }
            if wider.kinds.len() > MOST_FIELDS.max(self.kinds.len()) {
                return exec_err!(
                    "{collection} has more than {MOST_FIELDS} different fields: {KEEP_WHOLE}"
                );
            }
        }
        Ok(wider)
    }

    /// Merges in the fields of an earlier run, which decide the order of the columns and the
    /// spelling of ids.
    pub fn recall(&mut self, earlier: &Self) {
        self.ids = earlier.ids.join(self.ids);
        if !self.keeps_whole {
            for (name, kind) in std::mem::replace(&mut self.kinds, earlier.kinds.clone()) {
                self.widen(&name, kind);
            }
        }
    }

    fn widen(&mut self, name: &str, kind: BsonKind) {
        match self.kinds.iter_mut().find(|(known, _)| known == name) {
            Some((_, known)) => *known = known.join(kind),
            None => self.kinds.push((name.to_owned(), kind)),
        }
    }

    /// Why rows that were stored under the earlier fields must be read again, if they must.
    pub fn respelling_since(&self, earlier: &Self) -> Option<String> {
        if self.keeps_whole != earlier.keeps_whole {
            return Some("'whole-documents' has changed".to_owned());
        }
        let is_respelt = |(name, old): &&(String, BsonKind)| {
            self.kinds.iter().any(|(known, new)| old.is_respelt_as(*new) && known == name)
        };
        let id = earlier.ids.are_respelt_as(self.ids).then_some(ID);
        let name = id.or(earlier.kinds.iter().find(is_respelt).map(|(name, _)| name.as_str()))?;
        Some(format!("the field {name} has values of another type too, and becomes STRING"))
    }

    pub fn schema(&self, name: &SourceName, mapping: &TypeMapping) -> Arc<SourceSchema> {
        let column = |name: &str, kind: TypeKind, variety| {
            let kind = if mapping.to_string { TypeKind::STRING } else { kind };
            SourceColumn {
                variety,
                ..SourceColumn::new(name, DataType { kind, nullable: name != ID })
            }
        };
        let mut columns = vec![column(ID, self.ids.to_paimon(), Variety::VaryingLong)];
        columns.extend(self.kinds.iter().map(|(name, kind)| {
            let variety =
                if *kind == BsonKind::Long { Variety::VaryingLong } else { Variety::Varying };
            SourceColumn {
                is_json: *kind == BsonKind::Json,
                ..column(name, kind.to_paimon(), variety)
            }
        }));
        columns.extend(self.keeps_whole.then(|| SourceColumn {
            is_json: true,
            ..column(DOCUMENT, TypeKind::STRING, Variety::WholeRow)
        }));
        Arc::new(SourceSchema {
            is_described: true,
            is_inferred: true,
            old_columns: Some(vec![ID.to_owned()]),
            definition: self.definition(),
            ..SourceSchema::new(name.clone(), columns, vec![ID.to_owned()])
        })
    }
}
