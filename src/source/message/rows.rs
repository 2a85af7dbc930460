//! Pushes the rows of one message, and says of each old row whether it is known to be whole.
//!
//! An old row that may hold only the key keeps the values that it came with. Values that may be
//! mere fillers are marked as unchanged, and the target decides what it must look up.

use super::encoding::MessageEncoding;
use super::formats::{Message, MessageAction};
use super::layout::MessageLayout;
use crate::source::Op;
use crate::source::json::{Json, Object};
use crate::source::schema::Omits;
use crate::source::sink::RowSink;

/// What Debezium puts into a column that cannot be NULL, and whose value it does not have.
#[rustfmt::skip]
const FILLERS: [&str; 16] = [
    "null", "0", "0.0", "false", "[]", "{}", r#""""#, r#""0""#, r#""{}""#, r#""AA==""#, r#""00:00:00Z""#,
    r#""1970-01-01T00:00:00Z""#, r#""1970-01-01T00:00:00.000000Z""#, r#"{"scale":0,"value":"AA=="}"#,
    r#""00000000-0000-0000-0000-000000000000""#, r#""P0Y0M0DT0H0M0S""#,
];

pub struct MessageRowWriter<'a> {
    pub encoding: &'a MessageEncoding,
    pub layout: &'a MessageLayout,
    pub rows: RowSink<'a>,
}

impl MessageRowWriter<'_> {
    /// Debezium sends a change of key as a delete, and an insert at the same place in the log. Only
    /// such an insert, which `follows_delete`, may take its unchanged values from the deleted row.
    pub fn push_message(&mut self, message: &Message, follows_delete: bool) {
        for (index, row) in message.rows.iter().enumerate() {
            match message.action {
                MessageAction::Update => {
                    self.push_update(message, row, message.old.get(index).and_then(Option::as_ref))
                }
                MessageAction::Delete => self.push_delete(message, row),
                _ => {
                    let is_whole = self.push_cells(&self.cells(row, Json::NULL));
                    self.rows.end(if is_whole || follows_delete { Op::Insert } else { Op::After });
                }
            }
        }
    }

    pub fn push_tombstone(&mut self, key: &Object) {
        self.push_row(&self.cells(key, Json::ABSENT), Op::DeleteKey);
    }

    fn push_update<'j>(&mut self, message: &Message, new: &Object<'j>, old: Option<&Object<'j>>) {
        let left_out = if message.omits == Omits::Nothing { Json::NULL } else { Json::ABSENT };
        let mut cells = self.cells(new, left_out);
        if let Some(old) = old.filter(|old| !old.0.is_empty()) {
            let sent = self.cells(old, Json::ABSENT);
            let lacks = |cells: &[Json], place: usize| cells[place] == Json::ABSENT;
            let mut values = (0..cells.len()).filter(|place| !self.layout.is_key(*place));
            let has_only_key = match message.omits {
                Omits::Nothing => message.may_send_keys && old.0.len() < new.0.len(),
                Omits::Unchanged => false,
                Omits::UnchangedOrNull => {
                    cells.contains(&Json::ABSENT) && values.all(|place| lacks(&sent, place))
                }
            };
            let mut before = if has_only_key { sent.clone() } else { cells.clone() };
            for place in 0..cells.len() {
                if !lacks(&sent, place) {
                    before[place] = sent[place];
                    // The column has an old value, so it has changed, and a missing new value means
                    // NULL.
                    if lacks(&cells, place) {
                        cells[place] = Json::NULL;
                    }
                } else if self.layout.is_key(place) {
                    before[place] = cells[place];
                }
            }
            self.push_row(&before, if has_only_key { Op::BeforeKey } else { Op::Before });
        }
        self.push_row(&cells, Op::After);
    }

    fn push_delete(&mut self, message: &Message, old: &Object) {
        if self.encoding.has_whole_old_rows {
            return self.push_row(&self.cells(old, Json::NULL), Op::Delete);
        }
        let cells = self.cells(old, Json::ABSENT);
        // Without a schema, the default of a column would look like a value.
        let shows_value = || {
            let is_value = |place| !self.layout.is_key(place) && !self.is_filler(place, &cells);
            self.layout.has_types()
                && !self.layout.schema.primary_key.is_empty()
                && (0..cells.len()).any(is_value)
        };
        match message.omits {
            Omits::Nothing if !message.may_send_keys || shows_value() => {
                self.push_row(&self.cells(old, Json::NULL), Op::Delete)
            }
            Omits::Nothing => {
                let fillers = (0..cells.len()).filter(|place| self.is_filler(*place, &cells));
                let fillers: Vec<_> = fillers.collect();
                self.push_cells(&cells);
                fillers.into_iter().for_each(|place| self.rows.columns()[place].note_unchanged());
                self.rows.end(Op::DeleteKey);
            }
            _ if cells.contains(&Json::ABSENT) => self.push_row(&cells, Op::DeleteKey),
            _ => self.push_row(&cells, Op::Delete),
        }
    }

    fn is_filler(&self, place: usize, cells: &[Json]) -> bool {
        let raw = cells[place].raw();
        let is_zero = || raw.contains('.') && raw.trim_matches('"').parse() == Ok(0.0);
        raw.is_empty()
            || FILLERS.contains(&raw)
            || is_zero()
            || self.layout.defaults[place].as_deref() == Some(raw)
    }

    fn cells<'j>(&self, row: &Object<'j>, left_out: Json<'j>) -> Vec<Json<'j>> {
        let mut cells = vec![left_out; self.layout.decoders.len()];
        self.layout.spread(row, &mut cells);
        cells
    }

    fn push_row(&mut self, cells: &[Json], op: Op) {
        self.push_cells(cells);
        self.rows.end(op);
    }

    /// Pushes a value into each column, and tells whether the message had all of them.
    fn push_cells(&mut self, cells: &[Json]) -> bool {
        let (placeholder, mut is_whole) = (self.encoding.placeholder.as_ref(), true);
        for ((cell, decoder), column) in
            cells.iter().zip(&self.layout.decoders).zip(self.rows.columns())
        {
            if *cell == Json::ABSENT || placeholder.is_some_and(|it| it.is(*cell)) {
                column.unchanged();
                is_whole = false;
            } else {
                decoder.push(*cell, column);
            }
        }
        is_whole
    }
}
