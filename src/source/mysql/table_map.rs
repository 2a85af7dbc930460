//! Parses a table map: how each column is stored in the rows that follow and, under
//! `binlog_row_metadata=FULL`, what it is called and what it means.

use super::cursor::{Cursor, CursorResult, Malformed, bit, utf8};
use super::decimal;

/// How a column's values are stored in a row image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoredType {
    /// With its width in bytes.
    Integer(usize),
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// With its width in bits.
    Bit(usize),
    Year,
    Date,
    /// This and the next two hold their number of fractional digits.
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    /// This and the next hold their greatest length in bytes.
    Char(usize),
    VarChar(usize),
    /// This and the next two hold the width in bytes of the length that precedes a value.
    Blob(usize),
    Json(usize),
    Geometry(usize),
    /// This and the next hold their width in bytes.
    Enum(usize),
    Set(usize),
    /// A type code that we cannot read.
    Unknown(u8),
}

#[derive(Debug, Default)]
pub struct TableMap<'a> {
    pub columns: Vec<MappedColumn<'a>>,
    /// Whether the columns have their names, signs, collations and labels, and the key is given.
    pub is_full: bool,
    pub key: Vec<usize>,
}

#[derive(Debug)]
pub struct MappedColumn<'a> {
    pub wire: StoredType,
    pub nullable: bool,
    pub name: &'a str,
    pub unsigned: bool,
    pub collation: Option<u64>,
    /// In the column's character set.
    pub labels: Vec<&'a [u8]>,
}

impl<'a> TableMap<'a> {
    pub fn parse(bytes: &'a [u8], is_mariadb: bool) -> CursorResult<Self> {
        let mut body = Cursor(bytes);
        let (types, mut details) = (body.packed_bytes()?, Cursor(body.packed_bytes()?));
        // A row without columns would take no bytes, so its event would never end.
        if types.is_empty() {
            return Err(Malformed);
        }
        let nullable = body.take(types.len().div_ceil(8))?;
        let mut map = Self::default();
        for (index, code) in types.iter().enumerate() {
            let wire = StoredType::parse(*code, &mut details)?;
            let (nullable, labels) = (bit(nullable, index), Vec::new());
            map.columns.push(MappedColumn {
                wire,
                nullable,
                name: "",
                unsigned: false,
                collation: None,
                labels,
            });
            if matches!(wire, StoredType::Unknown(_)) {
                return Ok(map);
            }
        }
        while !body.is_empty() {
            map.describe(body.byte()?, Cursor(body.packed_bytes()?), is_mariadb)?;
        }
        Ok(map)
    }

    /// Reads one field of the optional metadata. A field has entries only for the columns that it
    /// applies to, such as the numeric ones for signs.
    fn describe(&mut self, field: u8, mut value: Cursor<'a>, is_mariadb: bool) -> CursorResult<()> {
        let counts = |wire| match (field, wire) {
            (
                1,
                StoredType::Integer(_)
                | StoredType::Float
                | StoredType::Double
                | StoredType::Decimal { .. }
                | StoredType::Year,
            ) => true,
            (2 | 3, StoredType::Char(_) | StoredType::VarChar(_) | StoredType::Blob(_)) => true,
            (2 | 3, StoredType::Geometry(_)) => is_mariadb,
            (4, _) | (5 | 10 | 11, StoredType::Set(_)) | (6 | 10 | 11, StoredType::Enum(_)) => true,
            _ => false,
        };
        let mut columns: Vec<_> =
            self.columns.iter_mut().filter(|column| counts(column.wire)).collect();
        let default_collation = matches!(field, 2 | 10).then(|| value.packed()).transpose()?;
        for (index, column) in columns.iter_mut().enumerate() {
            match field {
                // This bitmap starts at its highest bit.
                1 => column.unsigned = bit(value.0, index ^ 7),
                2 | 10 => column.collation = default_collation.map(|id| id as u64),
                3 | 11 => column.collation = Some(value.packed()? as u64),
                4 => column.name = utf8(value.packed_bytes()?)?,
                _ => {
                    column.labels = (0..value.packed()?)
                        .map(|_| value.packed_bytes())
                        .collect::<CursorResult<_>>()?
                }
            }
        }
        let pairs = || value.all(|pair| Ok((pair.packed()?, pair.packed()?)));
        match field {
            2 | 10 => {
                for (index, collation) in pairs()? {
                    columns.get_mut(index).ok_or(Malformed)?.collation = Some(collation as u64);
                }
            }
            4 => self.is_full = true,
            8 => self.key = value.all(Cursor::packed)?,
            9 => self.key = pairs()?.into_iter().map(|(column, _prefix)| column).collect(),
            _ => {}
        }
        Ok(())
    }
}

impl StoredType {
    /// Steps over a value that is not NULL, and gives all its bytes.
    pub fn take<'a>(self, row: &mut Cursor<'a>) -> CursorResult<&'a [u8]> {
        let prefixed = |width| Ok(width + { *row }.little(width)? as usize);
        let fraction = |digits: u8| usize::from(digits).div_ceil(2);
        let length = match self {
            Self::Integer(width) | Self::Enum(width) | Self::Set(width) => width,
            Self::Float => 4,
            Self::Double => 8,
            Self::Decimal { precision, scale } => decimal::width(precision, scale),
            Self::Bit(bits) => bits.div_ceil(8),
            Self::Year => 1,
            Self::Date => 3,
            Self::Time(digits) => 3 + fraction(digits),
            Self::DateTime(digits) => 5 + fraction(digits),
            Self::Timestamp(digits) => 4 + fraction(digits),
            Self::Char(most) | Self::VarChar(most) => prefixed(if most > 255 { 2 } else { 1 })?,
            Self::Blob(width) | Self::Json(width) | Self::Geometry(width) => prefixed(width)?,
            Self::Unknown(_) => return Err(Malformed),
        };
        row.take(length)
    }

    fn parse(code: u8, details: &mut Cursor) -> CursorResult<Self> {
        let mut up_to =
            |limit: u8| details.byte().ok().filter(|byte| *byte <= limit).ok_or(Malformed);
        Ok(match code {
            1 => Self::Integer(1),
            2 => Self::Integer(2),
            9 => Self::Integer(3),
            3 => Self::Integer(4),
            8 => Self::Integer(8),
            4 => up_to(4).map(|_| Self::Float)?,
            5 => up_to(8).map(|_| Self::Double)?,
            246 => Self::Decimal { precision: up_to(81)?, scale: up_to(81)? },
            16 => Self::Bit(usize::from(up_to(7)? + 8 * up_to(8)?)),
            13 => Self::Year,
            10 | 14 => Self::Date,
            19 => Self::Time(up_to(6)?),
            18 => Self::DateTime(up_to(6)?),
            17 => Self::Timestamp(up_to(6)?),
            15 => Self::VarChar(details.little(2)? as usize),
            252 => Self::Blob(up_to(4)?.into()),
            245 => Self::Json(up_to(4)?.into()),
            255 => Self::Geometry(up_to(4)?.into()),
            254 => match details.array()? {
                [247, width @ 1..=2] => Self::Enum(width.into()),
                [248, width @ 1..=8] => Self::Set(width.into()),
                // Two bits of the real type, inverted, hold the top of a length above 255.
                [real, low] => Self::Char(usize::from(!real & 0x30) << 4 | usize::from(low)),
            },
            other => Self::Unknown(other),
        })
    }
}
