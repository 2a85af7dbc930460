//! A table's columns at one place in the log. They are stored with the position, because the log
//! tells only names and types, and only before the next row.

use std::sync::Arc;

use datafusion::common::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use super::cell::PostgresCodec;
use super::connect::{PostgresConnection, PostgresDatabase};
use super::dictionary::{Attribute, DescribedRelation, describe};
use super::fingerprint::Fingerprint;
use super::pgoutput::LoggedRelation;
use super::publication::Publication;
use super::types::PostgresTypes;
use crate::format::types::{DataType, TypeKind};
use crate::source::schema::Sender;
use crate::source::{Selector, SourceColumn, SourceName, SourceSchema};

/// A table's columns and keys, in the form that is stored with the position.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PostgresDefinition {
    pub oid: u32,
    pub columns: Vec<PostgresColumn>,
    pub key: Vec<String>,
    /// The unique keys that can stand in for a primary key. Empty if the table has one.
    pub unique_keys: Vec<Vec<String>>,
    /// The columns of the replica identity, unless that is FULL.
    pub identity: Option<Vec<String>>,
    /// Whether a partition lacks the FULL replica identity of its table. The log then flags that
    /// partition's old rows as whole, though they have only the key.
    pub has_partial_member: bool,
    pub comment: Option<String>,
    /// From the last poll of the catalogs, which may be later than the columns. Release 0.1.0
    /// stored none.
    pub fingerprint: Option<Fingerprint>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PostgresColumn {
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    /// Whether it is declared as an array of more than one dimension.
    pub is_matrix: bool,
    pub not_null: bool,
    pub comment: Option<String>,
}

impl PostgresDefinition {
    /// Whether a Relation message shows that the table still has this definition.
    pub fn matches(&self, relation: &LoggedRelation) -> bool {
        relation.identity == b'd' && self.evolve(relation, self) == *self
    }

    /// The definition that a Relation message describes. What the message leaves out comes from
    /// `self`, or for a new column from `today`, the table's present definition.
    pub fn evolve(&self, relation: &LoggedRelation, today: &Self) -> Self {
        let columns = relation.columns.iter().map(|sent| {
            let known = self.columns.iter().chain(&today.columns);
            let known = known
                .filter(|column| column.name == sent.name)
                .min_by_key(|column| column.type_oid != sent.type_oid);
            let (name, type_oid, modifier) = (sent.name.clone(), sent.type_oid, sent.modifier);
            PostgresColumn { name, type_oid, modifier, ..known.cloned().unwrap_or_default() }
        });
        let flagged = relation.columns.iter().filter(|column| column.in_identity);
        let flagged: Vec<_> = flagged.map(|column| column.name.clone()).collect();
        // Under the default identity the flags are the key, but not in its order.
        let is_key = |key: &&Vec<String>| match relation.identity {
            b'd' => key.len() == flagged.len() && key.iter().all(|name| flagged.contains(name)),
            _ => key.iter().all(|name| relation.columns.iter().any(|column| column.name == *name)),
        };
        // Under any other identity the log does not show a new key, so today's key is taken as soon
        // as the table has its columns.
        let mut keys = [&self.key, &today.key];
        if relation.identity != b'd' && today.oid == self.oid {
            keys.reverse();
        }
        Self {
            oid: relation.oid,
            columns: columns.collect(),
            key: keys.into_iter().find(is_key).unwrap_or(&flagged).clone(),
            identity: (relation.identity != b'f').then_some(flagged),
            ..self.clone()
        }
    }

    /// Takes note of the partition that the next row is from.
    pub fn with_partition(&self, partition: &LoggedRelation) -> Self {
        let mut definition = self.clone();
        definition.has_partial_member |= self.identity.is_none() && partition.identity != b'f';
        if let Some(fingerprint) = &mut definition.fingerprint {
            fingerprint.note_partition(partition.oid);
        }
        definition
    }

    /// Why rows may have changed without the log showing it, if the table goes from this definition
    /// to `next`. This catches changes that a fingerprint misses, because they are undone before
    /// the next poll.
    pub fn unlogged(&self, next: &Self) -> Option<&'static str> {
        let names = |definition: &Self| {
            definition.columns.iter().map(|column| column.name.clone()).collect_vec()
        };
        let (old, new) = (names(self), names(next));
        // A column is only ever added at the end.
        let is_explained =
            new.starts_with(&old) || old.iter().filter(|name| new.contains(name)).eq(&new);
        match self.oid == next.oid {
            true => (!is_explained).then_some("a column was renamed, or replaced by another"),
            false => Some("another table has taken its name"),
        }
    }

    /// Stands in for [`Fingerprint::unlogged`] in a definition that was stored without a
    /// fingerprint.
    pub fn unlogged_without_fingerprint(&self, table: &DescribedRelation) -> Option<&'static str> {
        let is_as_it_was = |Attribute { column, .. }: &Attribute| {
            let key = (&column.name, column.type_oid, column.modifier);
            self.columns.iter().any(|known| (&known.name, known.type_oid, known.modifier) == key)
        };
        let mut plain = table
            .attributes
            .iter()
            .filter(|attribute| !attribute.is_dropped && attribute.generated.is_empty());
        let is_unchanged =
            self.oid == table.oid && table.membership.is_some() && plain.all(is_as_it_was);
        (!is_unchanged).then_some("it was altered, replaced or taken out of its publication")
    }
}

/// A definition, with the schema and the codecs that its rows are read by.
pub struct PostgresLayout {
    pub definition: PostgresDefinition,
    pub schema: Arc<SourceSchema>,
    pub codecs: Vec<PostgresCodec>,
}

/// A connection for short queries, and what it takes to lay out the database's tables.
pub struct Inspector {
    pub database: PostgresDatabase,
    pub connection: PostgresConnection,
    types: PostgresTypes,
    /// Whether every column is to be a STRING in the server's text form.
    as_text: bool,
}

impl Inspector {
    pub async fn connect(database: &PostgresDatabase, as_text: bool) -> Result<Self> {
        let connection = database.connect().await?;
        Ok(Self {
            database: database.clone(),
            connection,
            types: PostgresTypes::default(),
            as_text,
        })
    }

    pub async fn describe(
        &self,
        name: &SourceName,
        publication: &Publication,
    ) -> Result<Option<DescribedRelation>> {
        Ok(describe(&self.connection, &Selector::of(name), &publication.name).await?.remove(name))
    }

    pub async fn lay_out(
        &mut self,
        name: &SourceName,
        definition: PostgresDefinition,
    ) -> Result<PostgresLayout> {
        let (mut columns, mut codecs) = (Vec::new(), Vec::new());
        for column in &definition.columns {
            let (kind, codec) = match self.as_text || column.is_matrix {
                true => (TypeKind::STRING, PostgresCodec::Plain),
                false => self.types.map(column.type_oid, column.modifier, &self.connection).await?,
            };
            codecs.push(codec);
            columns.push(SourceColumn {
                comment: column.comment.clone(),
                is_json: [Type::JSON.oid(), Type::JSONB.oid()].contains(&column.type_oid),
                ..SourceColumn::new(&column.name, DataType { kind, nullable: !column.not_null })
            });
        }
        let schema = SourceSchema {
            comment: definition.comment.clone(),
            old_columns: definition.identity.clone().or_else(|| {
                let key = definition.unique_keys.first().unwrap_or(&definition.key);
                definition.has_partial_member.then(|| key.clone())
            }),
            unique_keys: definition.unique_keys.clone(),
            is_described: true,
            sender: Sender { database: Some(self.database.name.clone()), server: None },
            definition: serde_json::json!(definition),
            ..SourceSchema::new(name.clone(), columns, definition.key.clone())
        };
        Ok(PostgresLayout { definition, schema: Arc::new(schema), codecs })
    }
}
