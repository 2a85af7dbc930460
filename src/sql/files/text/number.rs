//! Tests whether a type can hold a number without changing the digits that the file has.

use std::borrow::Cow;

use itertools::{EitherOrBoth, Itertools};

use crate::format::number::Number;

/// A double gives back any number of this many digits, unless its exponent is extreme.
const SAFE_DIGITS: usize = 15;
const SAFE_EXPONENT: u32 = 290;

/// Parses a number, but not one such as `+1`, which is more likely a telephone number.
pub fn parse(text: &str) -> Option<Number<'_>> {
    Number::parse(text).filter(|_| !text.starts_with('+'))
}

impl Number<'_> {
    /// Whether the text is like `007` or `12E3`, which is more likely an identifier than a number.
    pub fn looks_like_a_code(&self) -> bool {
        matches!(self.whole, [b'0', _, ..])
            || self.exponent.is_some()
                && self.text.bytes().all(|it| it.is_ascii_digit() || it == b'E')
    }

    pub fn is_integer(&self) -> bool {
        self.fraction.is_none() && self.exponent.is_none()
    }

    pub fn digits_around_point(&self) -> (i64, i64) {
        let exponent = i64::from(self.exponent.unwrap_or(0));
        let whole = if self.whole == b"0" { 0 } else { self.whole.len() as i64 };
        (whole + exponent, self.fraction.map_or(0, <[u8]>::len) as i64 - exponent)
    }

    pub fn fits_a_bigint(&self) -> bool {
        self.whole.len() < 19 || self.text.parse::<i64>().is_ok()
    }

    /// Whether the nearest double prints as this very number.
    pub fn fits_a_double(&self) -> bool {
        if self.whole.len() + self.fraction.map_or(0, <[u8]>::len) <= SAFE_DIGITS
            && self.exponent.is_none_or(|exponent| exponent.unsigned_abs() <= SAFE_EXPONENT)
        {
            return true;
        }
        let (Ok(double), mut printed) = (self.text.parse::<f64>(), ryu::Buffer::new()) else {
            return false;
        };
        Number::parse(printed.format(double)).is_some_and(|printed| {
            self.significant().zip_longest(printed.significant()).all(|pair| match pair {
                EitherOrBoth::Both(own, other) => own == other,
                EitherOrBoth::Left(digit) | EitherOrBoth::Right(digit) => digit == b'0',
            })
        })
    }

    fn significant(&self) -> impl Iterator<Item = u8> {
        let digits = self.whole.iter().chain(self.fraction.unwrap_or_default());
        digits.copied().skip_while(|&digit| digit == b'0')
    }
}

/// Respells a number that has a decimal comma. A point in it may be between thousands, and
/// becomes a comma, so that `1.234` is not taken for a fraction.
pub fn with_point(value: &str) -> Cow<'_, str> {
    if !value.bytes().all(|byte| byte.is_ascii_digit() || b"+-.,eE".contains(&byte)) {
        return value.into();
    }
    let swapped = |mark| match mark {
        ',' => '.',
        '.' => ',',
        other => other,
    };
    value.chars().map(swapped).collect()
}
