//! A number as a file spells it, and the types that would give its digits back.

use std::borrow::Cow;

use itertools::{EitherOrBoth, Itertools};

/// A double gives back any number of this many digits, unless its exponent is extreme.
const SAFE_DIGITS: usize = 15;
const SAFE_EXPONENT: u32 = 290;

pub struct Number<'a> {
    text: &'a str,
    whole: &'a [u8],
    fraction: Option<&'a [u8]>,
    exponent: Option<i32>,
}

impl<'a> Number<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (whole, rest) = split_digits(text.strip_prefix('-').unwrap_or(text).as_bytes());
        let (fraction, rest) = match rest {
            [b'.', rest @ ..] => {
                let (fraction, rest) = split_digits(rest);
                (Some(fraction), rest)
            }
            _ => (None, rest),
        };
        let exponent = match rest {
            [] => None,
            [b'e' | b'E', power @ ..] => Some(str::from_utf8(power).ok()?.parse().ok()?),
            _ => return None,
        };
        let has_digits = !whole.is_empty() || fraction.is_some_and(|digits| !digits.is_empty());
        has_digits.then_some(Self { text, whole, fraction, exponent })
    }

    /// No program writes a number as `007` or `12E3`, nor as `+1`, which is not even parsed.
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

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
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
