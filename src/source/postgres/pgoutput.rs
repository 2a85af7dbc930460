//! Parses the messages of PostgreSQL's `pgoutput` plugin: protocol 1, with values as text.

use bytes::Buf;
use datafusion::common::{Result, exec_datafusion_err};

use crate::source::SourceName;

#[derive(Debug, PartialEq)]
pub enum PgOutputMessage<'a> {
    Begin {
        /// Where the transaction's commit record starts.
        commit: u64,
        /// The time of the commit, in microseconds since 2000-01-01.
        micros: i64,
    },
    Commit {
        end: u64,
    },
    Relation(LoggedRelation),
    Insert {
        oid: u32,
        new: Tuple<'a>,
    },
    Update {
        oid: u32,
        old: Option<OldTuple<'a>>,
        new: Tuple<'a>,
    },
    Delete {
        oid: u32,
        old: OldTuple<'a>,
    },
    Truncate {
        oids: Vec<u32>,
    },
    /// The name of a type or of a replication origin.
    Ignored,
}

/// A table's columns as of the rows that follow.
#[derive(Clone, Debug, PartialEq)]
pub struct LoggedRelation {
    pub oid: u32,
    pub name: SourceName,
    pub columns: Vec<RelationColumn>,
    /// The kind of replica identity, as in `pg_class.relreplident`.
    pub identity: u8,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RelationColumn {
    pub name: String,
    pub in_identity: bool,
    pub type_oid: u32,
    pub modifier: i32,
}

pub type Tuple<'a> = Vec<Datum<'a>>;

#[derive(Debug, PartialEq)]
pub struct OldTuple<'a> {
    pub values: Tuple<'a>,
    /// Whether the columns outside the replica identity were left NULL.
    pub key_only: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Datum<'a> {
    Null,
    /// A large value that the update did not touch, and that the server therefore leaves out.
    Unchanged,
    Text(&'a [u8]),
}

pub fn parse(bytes: &[u8]) -> Result<PgOutputMessage<'_>> {
    let mut reader = ByteCursor(bytes);
    reader.message().filter(|_| reader.0.is_empty()).ok_or_else(|| {
        let tag = bytes.first().map_or('?', |tag| char::from(*tag));
        exec_datafusion_err!("cannot read a replication message of type {tag:?} from PostgreSQL")
    })
}

struct ByteCursor<'a>(&'a [u8]);

impl<'a> ByteCursor<'a> {
    fn message(&mut self) -> Option<PgOutputMessage<'a>> {
        Some(match self.byte()? {
            b'B' => {
                let (commit, micros, _id) = (self.long()?, self.long()? as i64, self.integer()?);
                PgOutputMessage::Begin { commit, micros }
            }
            b'C' => {
                let (_flags, _start, end, _time) =
                    (self.byte()?, self.long()?, self.long()?, self.long()?);
                PgOutputMessage::Commit { end }
            }
            b'R' => PgOutputMessage::Relation(self.relation()?),
            b'I' => PgOutputMessage::Insert { oid: self.integer()?, new: self.new_tuple()? },
            b'U' => PgOutputMessage::Update {
                oid: self.integer()?,
                old: match self.0.first()? {
                    b'N' => None,
                    _ => Some(self.old_tuple()?),
                },
                new: self.new_tuple()?,
            },
            b'D' => PgOutputMessage::Delete { oid: self.integer()?, old: self.old_tuple()? },
            b'T' => {
                let (count, _options) = (self.integer()?, self.byte()?);
                PgOutputMessage::Truncate {
                    oids: (0..count).map(|_| self.integer()).collect::<Option<_>>()?,
                }
            }
            b'Y' | b'O' => {
                self.0 = &[];
                PgOutputMessage::Ignored
            }
            _ => return None,
        })
    }

    fn relation(&mut self) -> Option<LoggedRelation> {
        let (oid, name) = (self.integer()?, SourceName::new(self.name()?, self.name()?));
        let identity = self.byte()?;
        let columns = (0..self.0.try_get_u16().ok()?).map(|_| {
            Some(RelationColumn {
                in_identity: self.byte()? & 1 == 1,
                name: self.name()?.into(),
                type_oid: self.integer()?,
                modifier: self.integer()? as i32,
            })
        });
        Some(LoggedRelation { oid, name, columns: columns.collect::<Option<_>>()?, identity })
    }

    fn new_tuple(&mut self) -> Option<Tuple<'a>> {
        (self.byte()? == b'N').then(|| self.tuple())?
    }

    fn old_tuple(&mut self) -> Option<OldTuple<'a>> {
        let key_only = match self.byte()? {
            b'K' => true,
            b'O' => false,
            _ => return None,
        };
        Some(OldTuple { values: self.tuple()?, key_only })
    }

    fn tuple(&mut self) -> Option<Tuple<'a>> {
        (0..self.0.try_get_u16().ok()?).map(|_| self.datum()).collect()
    }

    fn datum(&mut self) -> Option<Datum<'a>> {
        match self.byte()? {
            b'n' => Some(Datum::Null),
            b'u' => Some(Datum::Unchanged),
            b't' => {
                let length = self.integer()? as usize;
                self.0.split_off(..length).map(Datum::Text)
            }
            _ => None,
        }
    }

    fn name(&mut self) -> Option<&'a str> {
        let name = std::ffi::CStr::from_bytes_until_nul(self.0).ok()?;
        self.0 = &self.0[name.count_bytes() + 1..];
        name.to_str().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.try_get_u8().ok()
    }

    fn long(&mut self) -> Option<u64> {
        self.0.try_get_u64().ok()
    }

    fn integer(&mut self) -> Option<u32> {
        self.0.try_get_u32().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_is_read_whole_or_refused() {
        let bytes = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u";
        let old = OldTuple { values: vec![Datum::Text(b"1"), Datum::Null], key_only: true };
        let new = vec![Datum::Text(b"2"), Datum::Unchanged];
        assert_eq!(parse(bytes).unwrap(), PgOutputMessage::Update { oid: 7, old: Some(old), new });
        assert!((0..bytes.len()).all(|end| parse(&bytes[..end]).is_err()));
    }
}
