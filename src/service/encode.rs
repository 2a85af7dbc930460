//! Arrow's values in PostgreSQL's text and binary forms. Times are cut to its microseconds.

use std::io::Write;
use std::sync::Arc;

use bytes::{BufMut, BytesMut};
use chrono::{DateTime, Datelike, NaiveDateTime, NaiveTime, Offset, TimeZone};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, ListArray, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Field, Float32Type, Float64Type, Int16Type,
    Int32Type, Int64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use datafusion::arrow::json::writer::{EncoderOptions, make_encoder};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use itertools::Itertools;
use pgwire::api::Type;
use pgwire::messages::data::DataRow;

use super::types::{EPOCH_DAYS, EPOCH_MICROS, Formats, type_of};
use crate::format::cast::strict_cast as cast;
use crate::format::variant::VariantEncoders;

const DAY_MICROS: i128 = 86_400_000_000;

/// Appends the value of a row that is not NULL.
type Writer = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<()> + Send + Sync>;

struct EncodedColumn {
    nulls: Option<NullBuffer>,
    write: Writer,
}

pub struct RowEncoder(Vec<EncodedColumn>);

impl RowEncoder {
    pub fn new(batch: &RecordBatch, formats: &Formats) -> Result<Self> {
        let columns = batch.columns().iter().enumerate();
        Ok(Self(
            columns
                .map(|(index, column)| EncodedColumn::new(column, formats.is_binary(index)))
                .try_collect()?,
        ))
    }

    pub fn row(&self, row: usize) -> Result<DataRow> {
        let mut out = Vec::new();
        self.0.iter().try_for_each(|column| column.write_sized(row, &mut out))?;
        Ok(DataRow::new(BytesMut::from(bytes::Bytes::from(out)), self.0.len() as i16))
    }
}

impl EncodedColumn {
    fn new(array: &ArrayRef, is_binary: bool) -> Result<Self> {
        let array = &match array.data_type() {
            DataType::Dictionary(_, values) => cast(array, values)?,
            DataType::RunEndEncoded(_, values) => cast(array, values.data_type())?,
            _ => Arc::clone(array),
        };
        Ok(Self { nulls: array.logical_nulls(), write: writer(array, is_binary)? })
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a value with its length in front, which is -1 for NULL.
    fn write_sized(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        out.put_i32(-1);
        let start = out.len();
        if !self.is_null(row) {
            (self.write)(row, out)?;
            let Ok(length @ ..0x4000_0000) = i32::try_from(out.len()) else {
                return exec_err!("a row of more than 1 GB cannot be sent");
            };
            out[start - 4..start].copy_from_slice(&(length - start as i32).to_be_bytes());
        }
        Ok(())
    }
}

fn each<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    write: impl Fn(T::Native, &mut Vec<u8>) -> Result<()> + Send + Sync + 'static,
) -> Result<Writer> {
    let values = cast(array, &T::DATA_TYPE)?.as_primitive::<T>().clone();
    Ok(Box::new(move |row, out| write(values.value(row), out)))
}

/// For a time of day, a timestamp or a duration in any unit.
fn each_micros(
    array: &ArrayRef,
    write: impl Fn(i128, &mut Vec<u8>) -> Result<()> + Send + Sync + 'static,
) -> Result<Writer> {
    use DataType::{Duration, Time32, Time64, Timestamp};
    let nanos = match array.data_type() {
        Time32(unit) | Time64(unit) | Timestamp(unit, _) | Duration(unit) => match unit {
            TimeUnit::Second => 1_000_000_000,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1000,
            TimeUnit::Nanosecond => 1,
        },
        other => return exec_err!("{other} is no time"),
    };
    each::<Int64Type>(array, move |time, out| {
        write((i128::from(time) * nanos).div_euclid(1000), out)
    })
}

fn bytes(values: BinaryViewArray, write: fn(&[u8], &mut Vec<u8>)) -> Result<Writer> {
    Ok(Box::new(move |row, out| {
        write(values.value(row), out);
        Ok(())
    }))
}

fn put(out: &mut Vec<u8>, bytes: impl AsRef<[u8]>) -> Result<()> {
    Ok(out.write_all(bytes.as_ref())?)
}

fn writer(array: &ArrayRef, is_binary: bool) -> Result<Writer> {
    let texts = || {
        Result::<_>::Ok(cast(array, &DataType::Utf8View)?.as_string_view().clone().to_binary_view())
    };
    let binaries = || Result::<_>::Ok(cast(array, &DataType::BinaryView)?.as_binary_view().clone());
    let copy = |value: &[u8], out: &mut Vec<u8>| out.extend(value);
    match (type_of(array.data_type()), is_binary) {
        (Type::BOOL, _) => {
            let (values, spelling) =
                (array.as_boolean().clone(), if is_binary { [0, 1] } else { *b"ft" });
            Ok(Box::new(move |row, out| put(out, [spelling[usize::from(values.value(row))]])))
        }
        (Type::INT2, true) => each::<Int16Type>(array, |value, out| put(out, value.to_be_bytes())),
        (Type::INT4, true) => each::<Int32Type>(array, |value, out| put(out, value.to_be_bytes())),
        (Type::INT8, true) => each::<Int64Type>(array, |value, out| put(out, value.to_be_bytes())),
        (Type::FLOAT4, true) => {
            each::<Float32Type>(array, |value, out| put(out, value.to_be_bytes()))
        }
        (Type::FLOAT8, true) => {
            each::<Float64Type>(array, |value, out| put(out, value.to_be_bytes()))
        }
        (Type::FLOAT4, false) => each::<Float32Type>(array, float),
        (Type::FLOAT8, false) => each::<Float64Type>(array, float),
        (Type::NUMERIC, true) => bytes(texts()?, numeric),
        (Type::INT2 | Type::INT4 | Type::INT8 | Type::NUMERIC | Type::TEXT, _) => {
            bytes(texts()?, copy)
        }
        (Type::BYTEA, true) => bytes(binaries()?, copy),
        (Type::BYTEA, false) => bytes(binaries()?, |value, out| {
            out.extend(format!("\\x{}", hex::encode(value)).bytes())
        }),
        (Type::DATE, true) => each::<Date32Type>(array, |days, out| {
            put(
                out,
                i32::try_from(i64::from(days) - EPOCH_DAYS).map_err(|_| too_far())?.to_be_bytes(),
            )
        }),
        (Type::DATE, false) => each::<Date32Type>(array, |days, out| {
            dated(moment(i128::from(days) * DAY_MICROS)?, "", out)
        }),
        (Type::TIME, true) => {
            each_micros(array, |micros, out| put(out, (micros as i64).to_be_bytes()))
        }
        (Type::TIME, false) => each_micros(array, |micros, out| put(out, clock(micros))),
        (Type::TIMESTAMP | Type::TIMESTAMPTZ, true) => each_micros(array, |micros, out| {
            put(
                out,
                i64::try_from(micros - i128::from(EPOCH_MICROS))
                    .map_err(|_| too_far())?
                    .to_be_bytes(),
            )
        }),
        (Type::TIMESTAMP | Type::TIMESTAMPTZ, false) => {
            let zone = if let DataType::Timestamp(_, Some(zone)) = array.data_type() {
                Some(zone.parse()?)
            } else {
                None
            };
            each_micros(array, move |micros, out| timestamp(micros, zone, out))
        }
        (Type::INTERVAL, _) if matches!(array.data_type(), DataType::Duration(_)) => {
            each_micros(array, move |micros, out| {
                let days = i32::try_from(micros / DAY_MICROS).map_err(|_| too_far())?;
                interval(0, days, (micros % DAY_MICROS) as i64, is_binary, out)
            })
        }
        (Type::INTERVAL, _) => {
            let array = cast(array, &DataType::Interval(IntervalUnit::MonthDayNano))?;
            each::<IntervalMonthDayNanoType>(&array, move |it, out| {
                interval(it.months, it.days, it.nanoseconds / 1000, is_binary, out)
            })
        }
        (Type::JSON, _) => bytes(json(array)?, copy),
        _ => list(array, is_binary),
    }
}

fn too_far() -> datafusion::common::DataFusionError {
    exec_datafusion_err!("a date or time is too far away to be sent: cast it to a number")
}

fn float(value: impl ryu::Float, out: &mut Vec<u8>) -> Result<()> {
    match ryu::Buffer::new().format(value) {
        "inf" => put(out, "Infinity"),
        "-inf" => put(out, "-Infinity"),
        text => put(out, text.strip_suffix(".0").unwrap_or(text)),
    }
}

/// Converts a decimal's text to PostgreSQL's binary form: digits of base 10,000, with the weight of
/// the first.
fn numeric(text: &[u8], out: &mut Vec<u8>) {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let mut parts = digits.splitn(2, |byte| *byte == b'.');
    let (whole, fraction) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let zeros = |digits: &[u8]| &b"000"[..digits.len().next_multiple_of(4) - digits.len()];
    let padded = [zeros(whole), whole, fraction, zeros(fraction)].concat();
    let value =
        |four: &[u8]| four.iter().fold(0, |value, digit| value * 10 + i16::from(digit - b'0'));
    let groups = padded.chunks(4).map(value).collect_vec();
    let sign = if digits.len() < text.len() { 0x4000 } else { 0 };
    let header =
        [groups.len() as i16, whole.len().div_ceil(4) as i16 - 1, sign, fraction.len() as i16];
    header.into_iter().chain(groups).for_each(|number| out.put_i16(number));
}

fn moment(micros: i128) -> Result<NaiveDateTime> {
    let moment = i64::try_from(micros).ok().and_then(DateTime::from_timestamp_micros);
    moment.map(|it| it.naive_utc()).ok_or_else(too_far)
}

/// Writes a date, then `time`. PostgreSQL has no year 0, and marks earlier years with BC.
fn dated(moment: NaiveDateTime, time: &str, out: &mut Vec<u8>) -> Result<()> {
    let (is_common_era, year) = moment.year_ce();
    let era = if is_common_era { "" } else { " BC" };
    Ok(write!(out, "{year:04}-{:02}-{:02}{time}{era}", moment.month(), moment.day())?)
}

fn clock(micros: i128) -> String {
    let (seconds, fraction) = (micros / 1_000_000, format!(".{:06}", micros % 1_000_000));
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

fn timestamp(micros: i128, zone: Option<Tz>, out: &mut Vec<u8>) -> Result<()> {
    let utc = moment(micros)?;
    let offset = zone.map(|zone| zone.offset_from_utc_datetime(&utc).fix());
    let local =
        moment(micros + offset.map_or(0, |it| i128::from(it.local_minus_utc()) * 1_000_000))?;
    let offset = offset.map(|offset| offset.to_string()).unwrap_or_default();
    let of_day = (local.time() - NaiveTime::MIN).num_microseconds().unwrap_or(0);
    dated(
        local,
        &format!(" {}{}", clock(of_day.into()), offset.strip_suffix(":00").unwrap_or(&offset)),
        out,
    )
}

fn interval(months: i32, days: i32, micros: i64, is_binary: bool, out: &mut Vec<u8>) -> Result<()> {
    if is_binary {
        return put(
            out,
            [&micros.to_be_bytes()[..], &days.to_be_bytes(), &months.to_be_bytes()].concat(),
        );
    }
    let counts = [(months / 12, "year"), (months % 12, "mon"), (days, "day")]
        .into_iter()
        .filter(|(count, _)| *count != 0);
    let mut parts = counts
        .map(|(count, unit)| format!("{count} {unit}{}", if count == 1 { "" } else { "s" }))
        .collect_vec();
    if micros != 0 || parts.is_empty() {
        parts.push(format!(
            "{}{}",
            if micros < 0 { "-" } else { "" },
            clock(i128::from(micros).abs())
        ));
    }
    put(out, parts.join(" "))
}

fn json(array: &ArrayRef) -> Result<BinaryViewArray> {
    let array = cast(array, &with_text_keys(array.data_type()))?;
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let options = EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(VariantEncoders));
    let mut encoder = make_encoder(&field, &array, &options)?;
    let text = |row| {
        let mut text = Vec::new();
        array.is_valid(row).then(|| encoder.encode(row, &mut text)).map(|()| text)
    };
    Ok((0..array.len()).map(text).collect())
}

/// The keys of a JSON object are strings.
fn with_text_keys(data_type: &DataType) -> DataType {
    let retyped = |field: &Field, to| Arc::new(field.clone().with_data_type(to));
    let within = |field: &Arc<Field>| retyped(field, with_text_keys(field.data_type()));
    match data_type {
        DataType::List(item) => DataType::List(within(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(within).collect()),
        DataType::Map(entry, is_sorted) if let DataType::Struct(pair) = entry.data_type() => {
            let pair =
                DataType::Struct(vec![retyped(&pair[0], DataType::Utf8), within(&pair[1])].into());
            DataType::Map(retyped(entry, pair), *is_sorted)
        }
        other => other.clone(),
    }
}

fn list(array: &ArrayRef, is_binary: bool) -> Result<Writer> {
    let lists: ListArray = match array.data_type() {
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            cast(array, &DataType::List(Arc::clone(item)))?.as_list().clone()
        }
        _ => array.as_list().clone(),
    };
    let (items, kind) =
        (EncodedColumn::new(lists.values(), is_binary)?, type_of(&lists.value_type()));
    Ok(Box::new(move |row, out| {
        let mut rows = lists.value_offsets()[row] as usize..lists.value_offsets()[row + 1] as usize;
        if is_binary {
            let has_nulls = rows.clone().any(|item| items.is_null(item));
            let header =
                [u32::from(!rows.is_empty()), has_nulls.into(), kind.oid(), rows.len() as u32, 1];
            header[..if rows.is_empty() { 3 } else { 5 }]
                .iter()
                .for_each(|number| out.put_u32(*number));
            return rows.try_for_each(|item| items.write_sized(item, out));
        }
        let texts: Vec<_> = rows.map(|item| element(&items, item)).try_collect()?;
        put(out, format!("{{{}}}", texts.join(",")))
    }))
}

fn element(items: &EncodedColumn, item: usize) -> Result<String> {
    if items.is_null(item) {
        return Ok("NULL".to_owned());
    }
    let mut text = Vec::new();
    (items.write)(item, &mut text)?;
    let text = String::from_utf8_lossy(&text);
    let is_special = |letter: char| "{},\"\\".contains(letter) || letter.is_whitespace();
    Ok(match text.is_empty() || text.eq_ignore_ascii_case("null") || text.contains(is_special) {
        true => format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"")),
        false => text.into_owned(),
    })
}
