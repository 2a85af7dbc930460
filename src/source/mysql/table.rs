//! One table as the log is followed: its columns at the place reached, and the decoding of its rows.

use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err, exec_err};

use super::cursor::{Cursor, Parsed, bit};
use super::definition::{Conversion, Definition, Layout};
use super::event::{MappedTable, RowsEvent, RowsKind};
use super::matching::definition_of;
use super::server::Server;
use super::table_map::{TableMap, Wire};
use crate::source::endpoint::RESET;
use crate::source::{ColumnBuilder, Offset, Op, Sink, SourceName, TableResume};

pub struct FollowedTable {
    /// The target has the transactions that end at or before here.
    pub offset: Offset,
    layout: Layout,
    conversion: Conversion,
    /// The table map that `layout` and `wires` were matched to.
    matched: Option<Arc<MappedTable>>,
    wires: Vec<Wire>,
}

impl FollowedTable {
    pub fn resume(name: &SourceName, resume: TableResume, conversion: &Conversion) -> Result<Self> {
        let definition = serde_json::from_value(resume.state).map_err(|error| {
            exec_datafusion_err!("the stored columns of {name} are damaged ({error}): {RESET}")
        })?;
        let layout = Layout::new(name, definition, conversion)?;
        Ok(Self {
            offset: resume.offset,
            layout,
            conversion: conversion.clone(),
            matched: None,
            wires: Vec::new(),
        })
    }

    pub fn definition(&self) -> &Definition {
        &self.layout.definition
    }

    /// Goes on under another definition, which is committed with the open transaction.
    pub fn redefine(&mut self, definition: Definition, sink: &mut Sink) -> Result<()> {
        self.matched = None;
        if definition != self.layout.definition {
            self.layout = Layout::new(&self.layout.schema.name, definition, &self.conversion)?;
            sink.rows(&self.layout.schema);
        }
        Ok(())
    }

    pub fn push(&mut self, event: &RowsEvent, server: &Server, sink: &mut Sink) -> Result<()> {
        let name = &event.table.name;
        let ops: &[Op] = match event.kind {
            RowsKind::Insert => &[Op::Insert],
            RowsKind::Update => &[Op::Before, Op::After],
            RowsKind::Delete => &[Op::Delete],
            RowsKind::PartialUpdate => {
                return incomplete(name, "binlog_row_value_options=PARTIAL_JSON");
            }
        };
        let Some(images) = event.images()? else {
            return incomplete(name, "a binlog_row_image other than FULL");
        };
        self.match_map(&event.table, server, sink)?;
        sink.set_time(event.epoch_millis());
        let (mut images, mut rows) = (Cursor(&images), sink.rows(&self.layout.schema));
        while !images.is_empty() {
            for op in ops {
                self.read_image(&mut images, rows.columns())?;
                rows.end(*op);
            }
        }
        Ok(())
    }

    fn match_map(
        &mut self,
        table: &Arc<MappedTable>,
        server: &Server,
        sink: &mut Sink,
    ) -> Result<()> {
        let is_same = |matched: &Arc<MappedTable>| {
            Arc::ptr_eq(matched, table) || matched.columns == table.columns
        };
        if !self.matched.as_ref().is_some_and(is_same) {
            let map = TableMap::parse(&table.columns, server.is_mariadb)?;
            self.redefine(definition_of(&table.name, &map, self.definition(), server)?, sink)?;
            self.wires = map.columns.iter().map(|column| column.wire).collect();
            self.matched = Some(Arc::clone(table));
        }
        Ok(())
    }

    #[inline]
    fn read_image(&self, image: &mut Cursor, columns: &mut [ColumnBuilder]) -> Parsed<()> {
        let nulls = image.take(self.wires.len().div_ceil(8))?;
        let cells = self.layout.codecs.iter().zip(&self.wires).zip(columns);
        for (index, ((codec, wire), out)) in cells.enumerate() {
            match bit(nulls, index) {
                true => out.null(),
                false => codec.read(*wire, image, out)?,
            }
        }
        // What remains are MariaDB's hashes, of eight bytes each.
        let hashes =
            (self.layout.codecs.len()..self.wires.len()).filter(|index| !bit(nulls, *index));
        image.take(8 * hashes.count()).map(drop)
    }
}

fn incomplete(name: &SourceName, setting: &str) -> Result<()> {
    exec_err!(
        "a session with {setting} logged incomplete rows of {name}: undo that setting, then {RESET}"
    )
}
