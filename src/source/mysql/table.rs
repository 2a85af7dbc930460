//! One table as the log is followed: its columns at the place reached, and the decoding of its
//! rows.

use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err};

use super::MysqlLink;
use super::cursor::{Cursor, CursorResult, bit};
use super::definition::{MysqlDefinition, MysqlLayout};
use super::event::{MappedTable, RowsEvent, RowsKind};
use super::matching::definition_of;
use super::table_map::{StoredType, TableMap};
use crate::source::change::Event;
use crate::source::database::FollowedFrom;
use crate::source::endpoint::RESET;
use crate::source::{ColumnBuilder, Offset, Op, Sink, SourceName};

/// A followed table, with its columns at the place that the log has reached.
pub struct BinlogTable {
    /// The target has the transactions that end at or before here, or will get them by a repair.
    pub offset: Offset,
    /// Whether the table is dropped or renamed at the place reached.
    pub is_gone: bool,
    layout: MysqlLayout,
    /// The table map that `layout` and `wires` were matched to.
    matched: Option<Arc<MappedTable>>,
    wires: Vec<StoredType>,
}

impl BinlogTable {
    pub fn resume(
        name: &SourceName,
        from: FollowedFrom,
        link: &MysqlLink,
        sink: &mut Sink,
    ) -> Result<Self> {
        let definition = serde_json::from_value(from.definition).map_err(|error| {
            exec_datafusion_err!("the stored columns of {name} are damaged ({error}): {RESET}")
        })?;
        let layout = MysqlLayout::new(name, definition, &link.conversion)?;
        sink.resume(&layout.schema);
        Ok(Self { offset: from.offset, is_gone: false, layout, matched: None, wires: Vec::new() })
    }

    pub fn definition(&self) -> &MysqlDefinition {
        &self.layout.definition
    }

    pub fn set_cascades(&mut self, cascades: bool, link: &MysqlLink, sink: &mut Sink) {
        self.lay_out(MysqlDefinition { cascades, ..self.definition().clone() }, link, sink);
    }

    /// Goes on under another definition, which is committed with the open transaction.
    pub fn redefine(&mut self, definition: MysqlDefinition, link: &MysqlLink, sink: &mut Sink) {
        self.matched = None;
        self.lay_out(
            MysqlDefinition { cascades: self.definition().cascades, ..definition },
            link,
            sink,
        );
    }

    /// Switches to a definition. If it has a column that cannot be synced, a repair is asked for,
    /// and the last definition stays, marked as outdated.
    fn lay_out(&mut self, definition: MysqlDefinition, link: &MysqlLink, sink: &mut Sink) {
        if definition == self.layout.definition {
            return;
        }
        let name = self.layout.schema.name.clone();
        let layout = MysqlLayout::new(&name, definition, &link.conversion).or_else(|error| {
            sink.event(&name, Event::Unlogged(error.message().into_owned()));
            let outdated =
                MysqlDefinition { outdated: Some(Vec::new()), ..self.definition().clone() };
            MysqlLayout::new(&name, outdated, &link.conversion)
        });
        if let Ok(layout) = layout {
            self.layout = layout;
            sink.rows(&self.layout.schema);
        }
    }

    /// Pushes the event's rows, or gives the reason why they cannot be decoded.
    pub fn push(
        &mut self,
        event: &RowsEvent,
        link: &MysqlLink,
        sink: &mut Sink,
    ) -> Result<Option<String>> {
        let incomplete =
            |setting| Ok(Some(format!("a session with {setting} logged incomplete rows")));
        let ops: &[Op] = match event.kind {
            RowsKind::Insert => &[Op::Insert],
            RowsKind::Update => &[Op::Before, Op::After],
            RowsKind::Delete => &[Op::Delete],
            RowsKind::PartialUpdate => return incomplete("binlog_row_value_options=PARTIAL_JSON"),
        };
        let Some(images) = event.images()? else {
            return incomplete("a binlog_row_image other than FULL");
        };
        if let Some(cause) = self.match_map(&event.table, link, sink)? {
            return Ok(Some(cause));
        }
        sink.set_time(event.epoch_millis());
        let (mut images, mut rows) = (Cursor(&images), sink.rows(&self.layout.schema));
        while !images.is_empty() {
            for op in ops {
                self.read_image(&mut images, rows.columns())?;
                rows.end(*op);
            }
        }
        Ok(None)
    }

    fn match_map(
        &mut self,
        table: &Arc<MappedTable>,
        link: &MysqlLink,
        sink: &mut Sink,
    ) -> Result<Option<String>> {
        let is_same = |matched: &Arc<MappedTable>| {
            Arc::ptr_eq(matched, table) || matched.columns == table.columns
        };
        if !self.matched.as_ref().is_some_and(is_same) {
            let map = TableMap::parse(&table.columns, link.server.is_mariadb)?;
            match definition_of(&table.name, &map, self.definition(), &link.server) {
                Ok(definition) => self.redefine(definition, link, sink),
                Err(error) => return Ok(Some(error.message().into_owned())),
            }
            if self.definition().outdated.is_some() {
                return Ok(Some("it has a column that cannot be read".into()));
            }
            self.wires = map.columns.iter().map(|column| column.wire).collect();
            self.matched = Some(Arc::clone(table));
        }
        Ok(None)
    }

    #[inline]
    fn read_image(&self, image: &mut Cursor, columns: &mut [ColumnBuilder]) -> CursorResult<()> {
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
