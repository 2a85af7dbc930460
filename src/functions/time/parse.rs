//! Reads a time by a pattern. A field that the pattern lacks is that of 1970-01-01 00:00:00.

use chrono::format::{Parsed, StrftimeItems, parse, parse_and_remainder};
use datafusion::arrow::array::timezone::Tz;

use super::moment::{Moment, zone_named};
use super::pattern::{TimePattern, word_format};
use crate::format::time_pattern::PatternPiece;

impl TimePattern {
    /// The time in `zone`, or `None` unless the whole text fits and is a time that exists.
    pub fn parse(&self, text: &str, zone: Tz) -> Option<Moment> {
        let mut reader = TimeParser { rest: text, fields: Parsed::new(), zone: None };
        match self {
            Self::Strftime(format) => {
                parse(&mut reader.fields, text, StrftimeItems::new(format)).ok()?
            }
            Self::Java(pieces) => reader.read_all(pieces)?,
        }
        reader.moment(zone)
    }
}

#[derive(Clone)]
struct TimeParser<'a> {
    rest: &'a str,
    fields: Parsed,
    /// The zone that the text names, if it does.
    zone: Option<Tz>,
}

impl TimeParser<'_> {
    fn read_all(&mut self, pieces: &[PatternPiece]) -> Option<()> {
        // The reader as it was at the start of each optional section that is open.
        let mut starts = Vec::new();
        let mut skipped_depth = 0;
        for (index, piece) in pieces.iter().enumerate() {
            let read = match *piece {
                PatternPiece::Open if skipped_depth > 0 => Some(skipped_depth + 1),
                PatternPiece::Close if skipped_depth > 0 => Some(skipped_depth - 1),
                _ if skipped_depth > 0 => Some(skipped_depth),
                PatternPiece::Open => {
                    starts.push(self.clone());
                    Some(0)
                }
                PatternPiece::Close => {
                    starts.pop();
                    Some(0)
                }
                PatternPiece::Literal(letter) => self.literal(letter).map(|()| 0),
                PatternPiece::Field(letter, count) => {
                    let neighbours = [index.wrapping_sub(1), index + 1].map(|at| pieces.get(at));
                    let is_packed = neighbours.into_iter().flatten().any(is_number);
                    self.field(letter, count, is_packed).map(|()| 0)
                }
            };
            skipped_depth = match read {
                Some(depth) => depth,
                None => {
                    *self = starts.pop()?;
                    1
                }
            };
        }
        self.rest.is_empty().then_some(())
    }

    fn literal(&mut self, letter: char) -> Option<()> {
        self.rest = self.rest.strip_prefix(|found: char| found.eq_ignore_ascii_case(&letter))?;
        Some(())
    }

    /// A number may lack its leading zeros, unless it is packed against another.
    fn field(&mut self, letter: char, count: usize, is_packed: bool) -> Option<()> {
        if let Some(format) = word_format(letter, count) {
            let items = StrftimeItems::new(format);
            self.rest = parse_and_remainder(&mut self.fields, self.rest, items).ok()?;
            return Some(());
        }
        let fewest = if is_packed { count } else { 1 };
        let (fewest, most) = match letter {
            'V' | 'X' | 'x' | 'Z' => return self.read_zone(),
            'y' | 'u' => (count, if count == 2 { 2 } else { 4 }),
            'S' => (1, count),
            'D' => (fewest, 3),
            _ => (fewest, 2),
        };
        let length = self.rest.bytes().take(most).take_while(u8::is_ascii_digit).count();
        let (digits, rest) = self.rest.split_at(length);
        let number: i64 = digits.parse().ok().filter(|_| length >= fewest)?;
        self.rest = rest;
        let fields = &mut self.fields;
        match (letter, number) {
            ('y' | 'u', _) => fields.set_year(if count == 2 { 2000 + number } else { number }),
            ('Q', _) => fields.set_quarter(number),
            ('M' | 'L', _) => fields.set_month(number),
            ('d', _) => fields.set_day(number),
            ('D', _) => fields.set_ordinal(number),
            ('H', _) => fields.set_hour(number),
            ('k', 1..=24) => fields.set_hour(number % 24),
            ('h', _) => fields.set_hour12(number),
            ('K', 0..=11) => fields.set_hour12((number + 11) % 12 + 1),
            ('m', _) => fields.set_minute(number),
            ('s', 0..=59) => fields.set_second(number),
            ('S', _) => fields.set_nanosecond(number * 10_i64.pow(9 - length as u32)),
            _ => return None,
        }
        .ok()
    }

    fn read_zone(&mut self) -> Option<()> {
        let in_name = |letter: char| letter.is_ascii_alphanumeric() || "+-:/_".contains(letter);
        let rest = self.rest.trim_start_matches(in_name);
        self.zone = Some(zone_named(&self.rest[..self.rest.len() - rest.len()]).ok()?);
        self.rest = rest;
        Some(())
    }

    fn moment(mut self, zone: Tz) -> Option<Moment> {
        let fields = &mut self.fields;
        if fields.timestamp().is_some() {
            return Moment::at(fields.to_naive_datetime_with_offset(0).ok()?, zone);
        }
        // Fills in defaults. chrono refuses a second value for a field, so those that the text gave
        // stay as they are.
        if fields.year_mod_100().is_none() && fields.isoyear().is_none() {
            _ = fields.set_year(1970);
        }
        if fields.to_naive_date().is_err() && fields.ordinal().is_none() {
            _ = fields.set_month(fields.quarter().map_or(1, |quarter| quarter * 3 - 2).into());
            _ = fields.set_day(1);
        }
        _ = (fields.set_ampm(false), fields.set_hour12(12));
        _ = (fields.set_minute(0), fields.set_second(0));
        let wall = fields.to_naive_date().ok()?.and_time(fields.to_naive_time().ok()?);
        match (fields.to_fixed_offset(), self.zone) {
            (Ok(offset), _) => Moment::at(wall.checked_sub_offset(offset)?, zone),
            (_, Some(named)) => Moment::at(Moment::on_wall(wall, named)?.utc, zone),
            _ => Moment::on_wall(wall, zone),
        }
    }
}

fn is_number(piece: &PatternPiece) -> bool {
    matches!(*piece, PatternPiece::Field(letter, count)
        if word_format(letter, count).is_none() && !"VXxZ".contains(letter))
}
