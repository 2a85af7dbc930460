//! The place in its database's log that a message names. Of two changes to one row, or of a change
//! and a TRUNCATE of its table, the later one has the greater place.

use crate::source::Offset;
use crate::source::json::Json;

fn number(value: Json) -> Option<u64> {
    value.text()?.parse().ok()
}

fn in_binlog(file: &str, offset: u64) -> Option<Offset> {
    Some(Offset(file.rsplit_once('.')?.1.parse().ok()?, offset))
}

pub fn of_mysql(file: Option<Json>, offset: Option<Json>) -> Option<Offset> {
    in_binlog(&file?.text()?, number(offset?)?)
}

/// PostgreSQL's LSN, or Oracle's SCN.
pub fn of_number(place: Option<Json>) -> Option<Offset> {
    Some(Offset(0, number(place?)?))
}

/// As in `00000027:00000758:0005`.
pub fn of_sql_server(place: Option<Json>) -> Option<Offset> {
    split(u128::from_str_radix(&place?.text()?.replace(':', ""), 16).ok()?)
}

/// As in `master.000006:800911`.
pub fn of_maxwell(place: Option<Json>) -> Option<Offset> {
    let place = place?.text()?;
    let (file, offset) = place.rsplit_once(':')?;
    in_binlog(file, offset.parse().ok()?)
}

/// Twenty digits: the number of a trail file, and an offset in it.
pub fn of_golden_gate(place: Option<Json>) -> Option<Offset> {
    split(place?.text()?.parse().ok()?)
}

fn split(place: u128) -> Option<Offset> {
    Some(Offset((place >> 64).try_into().ok()?, place as u64))
}
