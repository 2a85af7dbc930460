//! The bytes of a row: null bits, a slot of 8 bytes a field, then variable data, all
//! little-endian (`AbstractBinaryWriter`).

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};

use super::cell::{Cell, CellColumn};
use crate::format::types::{DataField, TypeKind};

const SLOT: usize = 8;
/// The first byte of the header is the row kind.
const FIRST_NULL_BIT: usize = 8;
const INLINE_FLAG: u8 = 0x80;

fn header_size(arity: usize) -> usize {
    (arity + FIRST_NULL_BIT).div_ceil(64) * 8
}

/// Bytes of variable data that a value of this type always has, even when it is null.
fn reserved_size(kind: &TypeKind) -> usize {
    match kind {
        TypeKind::Decimal { precision: 19.., .. } => 16,
        TypeKind::Timestamp(4..) | TypeKind::TimestampLtz(4..) => 8,
        _ => 0,
    }
}

fn integer_bits(kind: &TypeKind) -> u32 {
    match kind {
        TypeKind::Boolean | TypeKind::TinyInt => 8,
        TypeKind::SmallInt => 16,
        TypeKind::BigInt => 64,
        _ => 32,
    }
}

/// Writes one row after another into the same buffer.
pub struct RowWriter<'a> {
    fields: &'a [DataField],
    bytes: Vec<u8>,
}

impl<'a> RowWriter<'a> {
    pub fn new(fields: &'a [DataField]) -> Self {
        Self { fields, bytes: Vec::new() }
    }

    /// The row without its field count.
    pub fn write(&mut self, columns: &[CellColumn], row: usize) -> &[u8] {
        let header = header_size(self.fields.len());
        self.bytes.clear();
        self.bytes.resize(header + SLOT * self.fields.len(), 0);
        for (index, (field, column)) in self.fields.iter().zip(columns).enumerate() {
            let slot = self.slot(index, &field.data_type.kind, column.get(row));
            self.bytes[header + SLOT * index..][..SLOT].copy_from_slice(&slot.to_le_bytes());
        }
        &self.bytes
    }

    fn slot(&mut self, index: usize, kind: &TypeKind, cell: Cell) -> u64 {
        let reserved = reserved_size(kind);
        match cell {
            Cell::Null => {
                let bit = index + FIRST_NULL_BIT;
                self.bytes[bit / 8] |= 1 << (bit % 8);
                if reserved > 0 { self.append(&[], reserved) } else { 0 }
            }
            Cell::Integer(n) => n as u64 & (u64::MAX >> (64 - integer_bits(kind))),
            Cell::Float(x) => x.to_bits().into(),
            Cell::Double(x) => x.to_bits(),
            Cell::Decimal(n) if reserved == 0 => n as u64,
            Cell::Decimal(n) => {
                let sign_bits = if n < 0 { n.leading_ones() } else { n.leading_zeros() };
                let bytes = &n.to_be_bytes()[(sign_bits as usize - 1) / 8..];
                self.append(bytes, reserved) | bytes.len() as u64
            }
            Cell::Timestamp { millis, .. } if reserved == 0 => millis as u64,
            Cell::Timestamp { millis, nanos_of_milli } => {
                self.append(&millis.to_le_bytes(), reserved) | u64::from(nanos_of_milli)
            }
            Cell::Bytes(bytes) if bytes.len() < SLOT => {
                let mut slot = [0; SLOT];
                slot[..bytes.len()].copy_from_slice(bytes);
                slot[SLOT - 1] = INLINE_FLAG | bytes.len() as u8;
                u64::from_le_bytes(slot)
            }
            Cell::Bytes(bytes) => {
                self.append(bytes, bytes.len().next_multiple_of(SLOT)) | bytes.len() as u64
            }
        }
    }

    /// Returns the offset of the data, in the upper half of a slot.
    fn append(&mut self, data: &[u8], padded_size: usize) -> u64 {
        let offset = self.bytes.len();
        self.bytes.extend_from_slice(data);
        self.bytes.resize(offset + padded_size, 0);
        (offset as u64) << 32
    }
}

#[derive(Clone, Copy)]
pub struct RowReader<'a> {
    pub arity: usize,
    row: &'a [u8],
}

impl<'a> RowReader<'a> {
    pub fn new(counted: &'a [u8]) -> Result<Self> {
        let (count, row) = counted.split_first_chunk().ok_or_else(cut_short)?;
        let arity = u32::from_be_bytes(*count) as usize;
        if arity > 0 && row.len() < header_size(arity) + SLOT * arity {
            return Err(cut_short());
        }
        Ok(Self { arity, row })
    }

    pub fn cell(&self, index: usize, kind: &TypeKind) -> Result<Cell<'a>> {
        if index >= self.arity {
            return Err(cut_short());
        }
        let bit = index + FIRST_NULL_BIT;
        if kind.is_nested() || self.row[bit / 8] & (1 << (bit % 8)) != 0 {
            return Ok(Cell::Null);
        }
        let position = header_size(self.arity) + SLOT * index;
        let slot = self.word_at(position)?;
        let (offset, low) = ((slot >> 32) as usize, slot as u32);
        let is_compact = reserved_size(kind) == 0;
        Ok(match kind {
            TypeKind::Float => Cell::Float(f32::from_bits(low)),
            TypeKind::Double => Cell::Double(f64::from_bits(slot)),
            TypeKind::Decimal { .. } if is_compact => Cell::Decimal((slot as i64).into()),
            TypeKind::Decimal { .. } => {
                let bytes = self.bytes_at(offset, low as usize)?;
                let sign = bytes.first().map_or(0, |&first| i128::from(first as i8 >> 7));
                Cell::Decimal(bytes.iter().fold(sign, |n, &byte| n << 8 | i128::from(byte)))
            }
            TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_) if is_compact => {
                Cell::Timestamp { millis: slot as i64, nanos_of_milli: 0 }
            }
            TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_) => {
                Cell::Timestamp { millis: self.word_at(offset)? as i64, nanos_of_milli: low }
            }
            _ if kind.is_string() || kind.is_binary() => Cell::Bytes(match (slot >> 56) as u8 {
                last if last & INLINE_FLAG != 0 => {
                    self.bytes_at(position, usize::from(last & 7))?
                }
                _ => self.bytes_at(offset, low as usize)?,
            }),
            _ => {
                let unused = 64 - integer_bits(kind);
                Cell::Integer((slot << unused) as i64 >> unused)
            }
        })
    }

    fn bytes_at(&self, offset: usize, length: usize) -> Result<&'a [u8]> {
        self.row.get(offset..offset + length).ok_or_else(cut_short)
    }

    fn word_at(&self, offset: usize) -> Result<u64> {
        let word =
            self.row.get(offset..).and_then(|rest| rest.first_chunk()).ok_or_else(cut_short)?;
        Ok(u64::from_le_bytes(*word))
    }
}

fn cut_short() -> DataFusionError {
    exec_datafusion_err!("a manifest is damaged: one of its rows is cut short")
}
