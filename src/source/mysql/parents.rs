//! Passes on the deletes and key changes of the tables that foreign keys refer to.
//!
//! The server shows only today's foreign keys, so those are also applied to the older log. If that
//! log has a DDL that changes them, earlier cascades may have been replayed wrongly, and the tables
//! are repaired.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::common::Result;

use super::cursor::{Cursor, CursorResult, bit};
use super::definition::{MysqlDefinition, MysqlLayout};
use super::event::{MappedTable, RowsEvent, RowsKind};
use super::matching::definition_of;
use super::references::acting_keys;
use super::table_map::{StoredType, TableMap};
use super::{MysqlLink, MysqlSession, dictionary};
use crate::source::foreign_keys::ForeignKeys;
use crate::source::{Offset, Op, Sink, SourceName};

/// The foreign keys that can change followed tables, and the tables that those keys refer to.
#[derive(Default)]
pub struct Parents {
    pub keys: Arc<ForeignKeys>,
    /// The keys show every DDL up to here.
    pub complete_to: Offset,
    /// Where the log ended just after the keys were read.
    pub read_at: Offset,
    /// Every table that a key refers to, as it is today.
    today: BTreeMap<SourceName, Option<MysqlDefinition>>,
    decoders: HashMap<SourceName, (Arc<MappedTable>, Option<ParentDecoder>)>,
}

/// Picks the referenced columns out of a parent's row images.
struct ParentDecoder {
    wires: Vec<StoredType>,
    references: Vec<ReferencedColumns>,
}

/// The columns of a parent that one key refers to.
struct ReferencedColumns {
    key: usize,
    places: Vec<usize>,
    layout: MysqlLayout,
}

impl Parents {
    /// The keys that can change these tables' rows, directly or through other tables.
    pub async fn read(tables: Vec<SourceName>, session: &mut MysqlSession) -> Result<Self> {
        let complete_to = session.await_commits().await?;
        let connection = &mut session.connection;
        let (mut seen, mut open) = (BTreeSet::from_iter(tables.clone()), tables);
        let (mut keys, mut today) = (Vec::new(), BTreeMap::new());
        while let Some(table) = open.pop() {
            for key in acting_keys(connection, &table).await? {
                if !today.contains_key(&key.parent) {
                    let definition = dictionary::describe(connection, &key.parent).await?;
                    today.insert(key.parent.clone(), definition.map(|found| found.definition));
                }
                open.extend(seen.insert(key.parent.clone()).then(|| key.parent.clone()));
                keys.push(key);
            }
        }
        let read_at = session.link.server.log_end(connection).await?;
        Ok(Self {
            keys: Arc::new(ForeignKeys(keys)),
            complete_to,
            read_at,
            today,
            decoders: HashMap::new(),
        })
    }

    pub fn names(&self) -> BTreeSet<SourceName> {
        self.today.keys().cloned().collect()
    }

    pub fn has(&self, table: &SourceName) -> bool {
        self.today.contains_key(table)
    }

    pub fn act_on(&self, table: &SourceName) -> bool {
        self.keys.0.iter().any(|key| key.table == *table)
    }

    /// Drops the decoders, which a DDL may have outdated.
    pub fn forget_maps(&mut self) {
        self.decoders.clear();
    }

    /// Pushes the deletes and key changes in a parent's event. `followed` is the parent's
    /// definition if it is followed itself. Gives false if the rows cannot be decoded.
    pub fn push(
        &mut self,
        event: &RowsEvent,
        followed: Option<&MysqlDefinition>,
        link: &MysqlLink,
        sink: &mut Sink,
    ) -> Result<bool> {
        let name = &event.table.name;
        if event.kind == RowsKind::Insert || !event.checks_foreign_keys() || !self.has(name) {
            return Ok(true);
        }
        if self.decoders.get(name).is_none_or(|(map, _)| map.columns != event.table.columns) {
            let definition = followed.or(self.today[name].as_ref());
            let decoder = definition.and_then(|known| self.decoder(&event.table, known, link));
            self.decoders.insert(name.clone(), (Arc::clone(&event.table), decoder));
        }
        let images = event.images()?.filter(|_| event.kind != RowsKind::PartialUpdate);
        let (Some(images), (_, Some(decoder))) = (images, &self.decoders[name]) else {
            return Ok(false);
        };
        sink.set_time(event.epoch_millis());
        let (mut images, mut old, mut new) = (Cursor(&images), Vec::new(), Vec::new());
        while !images.is_empty() {
            decoder.split(&mut images, &mut old)?;
            if event.kind == RowsKind::Update {
                decoder.split(&mut images, &mut new)?;
            }
            for reference in &decoder.references {
                let (key, mut places) = (&self.keys[reference.key], reference.places.iter());
                let images: &[_] = match event.kind {
                    RowsKind::Delete if key.on_delete.is_some() => &[(Op::Delete, &old)],
                    RowsKind::Update
                        if key.on_update.is_some() && places.any(|at| old[*at] != new[*at]) =>
                    {
                        &[(Op::Before, &old), (Op::After, &new)]
                    }
                    _ => &[],
                };
                for (op, cells) in images {
                    decoder.push(reference, *op, cells, &self.keys, sink)?;
                }
            }
        }
        Ok(true)
    }

    fn decoder(
        &self,
        table: &MappedTable,
        known: &MysqlDefinition,
        link: &MysqlLink,
    ) -> Option<ParentDecoder> {
        let map = TableMap::parse(&table.columns, link.server.is_mariadb).ok()?;
        let columns = definition_of(&table.name, &map, known, &link.server).ok()?.columns;
        let reference = |key: usize| {
            let place = |name: &String| {
                columns.iter().position(|column| column.name.eq_ignore_ascii_case(name))
            };
            let places: Vec<_> =
                self.keys[key].referenced.iter().map(place).collect::<Option<_>>()?;
            let columns = places.iter().map(|at| columns[*at].clone()).collect();
            let definition = MysqlDefinition { columns, ..MysqlDefinition::default() };
            Some(ReferencedColumns {
                key,
                places,
                layout: MysqlLayout::new(&table.name, definition, &link.conversion).ok()?,
            })
        };
        Some(ParentDecoder {
            wires: map.columns.iter().map(|column| column.wire).collect(),
            references: self
                .keys
                .referring_to(&table.name)
                .map(reference)
                .collect::<Option<_>>()?,
        })
    }
}

impl ParentDecoder {
    /// Cuts an image into its values, without reading them.
    fn split<'a>(
        &self,
        image: &mut Cursor<'a>,
        cells: &mut Vec<Option<&'a [u8]>>,
    ) -> CursorResult<()> {
        let nulls = image.take(self.wires.len().div_ceil(8))?;
        cells.clear();
        for (index, wire) in self.wires.iter().enumerate() {
            cells.push((!bit(nulls, index)).then(|| wire.take(image)).transpose()?);
        }
        Ok(())
    }

    fn push(
        &self,
        reference: &ReferencedColumns,
        op: Op,
        cells: &[Option<&[u8]>],
        keys: &Arc<ForeignKeys>,
        sink: &mut Sink,
    ) -> CursorResult<()> {
        let ReferencedColumns { key, places, layout } = reference;
        let mut rows = sink.cascade(keys, *key, &layout.schema);
        for ((at, codec), out) in places.iter().zip(&layout.codecs).zip(rows.columns()) {
            match cells[*at] {
                Some(cell) => codec.read(self.wires[*at], &mut Cursor(cell), out)?,
                None => out.null(),
            }
        }
        rows.end(op);
        Ok(())
    }
}
