//! Events of MySQL's and MariaDB's binary log. This is a module of `source::mysql`, in tests.

use std::sync::Arc;

use datafusion::common::Result;
use mysql_async::binlog::BinlogVersion;
use mysql_async::binlog::events::{Event, FormatDescriptionEvent};

use super::cursor::{Cursor, Malformed, bit};
use super::definition::{Conversion, MysqlLayout};
use super::event::{Interpreter, Meaning, RowsEvent};
use super::history::Fact;
use super::matching::definition_of;
use super::server::MysqlServer;
use super::table_map::TableMap;
use crate::source::{ColumnBuilder, SourceName};

/// The first byte tells which server wrote the log. Each event is its type, its length and its
/// body.
pub fn parse(input: &[u8]) {
    _ = read(Cursor(input));
}

/// Returns how many values it read.
fn read(mut log: Cursor) -> Result<usize> {
    let mut server = MysqlServer::default();
    server.is_mariadb = log.byte()? % 2 == 1;
    let charsets = ["utf8mb4", "binary", "latin1", "utf16", "gbk", "ucs2", "utf32"];
    server.charsets = (1..).zip(charsets.map(String::from)).collect();
    let server = Arc::new(server);
    let (mut interpreter, mut values) = (Interpreter::new(&server, None), 0);
    interpreter.also_give([SourceName::new("d", "t")].into());
    while !log.is_empty() {
        let (kind, body) = (log.byte()?, log.prefixed(2)?);
        let event = framed(kind, body)?;
        Fact::gather(&event, &mut Vec::new())?;
        if let Meaning::Rows(rows) = interpreter.read(event)? {
            values += read_rows(&rows, &server)?;
        }
    }
    Ok(values)
}

fn framed(kind: u8, body: &[u8]) -> Result<Event, Malformed> {
    let size = (19 + body.len() as u32).to_le_bytes();
    let bytes = [&[0; 4][..], &[kind], &[0; 4], &size, &[0; 6], body].concat();
    let format = FormatDescriptionEvent::new(BinlogVersion::Version4);
    // The driver parses the description of the format itself.
    let parsed = (kind != 15).then(|| Event::read(&format, &bytes[..]).ok());
    parsed.flatten().ok_or(Malformed)
}

fn read_rows(event: &RowsEvent, server: &MysqlServer) -> Result<usize> {
    let (name, map) =
        (&event.table.name, TableMap::parse(&event.table.columns, server.is_mariadb)?);
    let conversion = Conversion { mapping: Default::default(), zone: "+08:00".parse()? };
    let layout = MysqlLayout::new(
        name,
        definition_of(name, &map, &Default::default(), server)?,
        &conversion,
    )?;
    let images = event.images()?.unwrap_or_default();
    let (mut images, mut values) = (Cursor(&images), 0);
    while !images.is_empty() {
        let nulls = images.take(map.columns.len().div_ceil(8))?;
        let columns = layout.codecs.iter().zip(&map.columns).zip(&layout.schema.columns);
        for (_, ((codec, mapped), column)) in columns.enumerate().filter(|(at, _)| !bit(nulls, *at))
        {
            let mut builder = ColumnBuilder::new(&column.data_type.kind, None);
            codec.read(mapped.wire, &mut images, &mut builder)?;
            builder.finish(1).values.to_data().validate_full().unwrap();
            values += 1;
        }
    }
    Ok(values)
}

fn event(kind: u8, body: &[&[u8]]) -> Vec<u8> {
    let body = body.concat();
    [&[kind], &(body.len() as u16).to_le_bytes()[..], &body].concat()
}

/// A type's code, its details, optional metadata, and a value.
type SeedColumn<'a> = (u8, &'a [u8], &'a [u8], &'a [u8]);

/// A table of one column and a row of it, for each type.
fn row_seeds() -> Vec<Vec<u8>> {
    let (text, labels) = (&[3, 1, 1][..], &[11, 1, 1, 5, 3, 1, 1, b'a', 6, 3, 1, 1, b'a'][..]);
    let point = [&[25, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0, 0][..], &[0; 16]].concat();
    let object = [13, 0, 0, 0, 0, 1, 0, 12, 0, 11, 0, 1, 0, 5, 7, 0, b'k'];
    let columns: [SeedColumn; 17] = [
        (3, &[], &[1, 1, 0x80], &[1, 2, 3, 4]),
        (5, &[8], &[], &[0; 8]),
        (246, &[10, 2], &[], &[0x80, 0, 0, 1, 50]),
        (246, &[40, 4], &[], &[0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1]),
        (16, &[1, 1], &[], &[1, 1]),
        (13, &[], &[], &[100]),
        (10, &[], &[], &[0x21, 0xd0, 0x0f]),
        (19, &[2], &[], &[0x80, 0x10, 0, 1]),
        (18, &[0], &[], &[0x99, 0xb2, 0x42, 0, 0]),
        (17, &[0], &[], &[1, 0, 0, 0]),
        (15, &[40, 0], text, &[1, b'a']),
        (254, &[254, 40], text, &[1, b'a']),
        (254, &[247, 1], labels, &[1]),
        (254, &[248, 1], labels, &[1]),
        (252, &[2], text, &[1, 0, b'a']),
        (245, &[4], &[], &object),
        (255, &[4], &[], &point),
    ];
    let seed = |(code, details, metadata, value): SeedColumn| {
        let (id, name) = (&[1, 0, 0, 0, 0, 0, 0, 0][..], &b"\x01d\0\x01t\0"[..]);
        let map =
            [id, name, &[1, code, details.len() as u8], details, &[1, 4, 2, 1, b'c'], metadata];
        [vec![0], event(19, &map), event(30, &[id, &[2, 0, 1, 1, 0], value])].concat()
    };
    columns.map(seed).into()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let statements = [
        "ALTER TABLE d.t ADD c ENUM('a') AFTER b, DROP PRIMARY KEY, CHANGE `a` x INT, RENAME TO u",
        "CREATE OR REPLACE TABLE t (a INT, FOREIGN KEY (a) REFERENCES u (a) ON DELETE CASCADE)",
        "/*!40000 ALTER TABLE t TRUNCATE PARTITION p */ -- remark",
        "RENAME TABLE t TO u, d.u TO t",
        "DROP TABLE IF EXISTS t, \"u\"",
        "XA END X'01',X'',1",
        "ROLLBACK TO `a`",
        "SET STATEMENT a=1 FOR UPDATE t SET a = 'b\\''",
    ];
    let variables = [0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 3, 0, 4, 1, 0, b'd', 0];
    let statement = |text: &str| [vec![1], event(2, &[&variables, text.as_bytes()])].concat();
    [row_seeds(), statements.map(statement).into(), vec![[vec![0], previous_gtids()].concat()]]
        .concat()
}

/// The transactions 3 to 8 of one server, with the tag `a`.
fn previous_gtids() -> Vec<u8> {
    let numbers = [1, 3, 9].map(u64::to_le_bytes).concat();
    event(35, &[&[1, 1, 0, 0, 0, 0, 0, 1], &[0x11; 16], &[2, b'a'], &numbers])
}

#[test]
fn a_changed_or_missing_byte_of_an_event_never_panics() {
    for seed in row_seeds() {
        assert_eq!(read(Cursor(&seed)).unwrap(), 1, "{seed:?}");
    }
    for seed in seeds() {
        for (at, byte) in itertools::iproduct!(0..seed.len(), [0, 1, 0x7f, 0xfc, 0xff]) {
            parse(&[&seed[..at], &[byte], &seed[at + 1..]].concat());
            parse(&seed[..at]);
        }
    }
}

#[test]
fn an_event_that_would_be_read_without_end_is_refused() {
    assert_eq!(TableMap::parse(&[0, 0, 4, 0], false).err(), Some(Malformed));
    // Both entries of each array point at the next, so the last would be printed 2^60 times.
    let level = [2, 0, 0, 0, 2, 10, 0, 2, 10, 0];
    let document = [&[2], &level.repeat(60)[..], &[0; 4]].concat();
    assert_eq!(super::json::print(&document, &mut String::new()), Err(Malformed));
}

#[test]
fn the_transactions_before_a_file_keep_their_tag() {
    let mut facts = Vec::new();
    Fact::gather(&framed(35, &previous_gtids()[3..]).unwrap(), &mut facts).unwrap();
    let [Fact::Earlier(intervals)] = &facts[..] else { panic!("it gave other facts") };
    assert_eq!(intervals, &[("11111111-1111-1111-1111-111111111111:a".to_owned(), 3, 8)]);
}
