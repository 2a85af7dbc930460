//! Parses numbers and times as databases and change messages print them, without rounding.

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};

/// A decimal number at some scale.
#[derive(Debug, PartialEq, Eq)]
pub struct Scaled {
    pub unscaled: i128,
    /// False if digits other than zero were cut off.
    pub exact: bool,
}

/// Digits with an optional sign, point and exponent.
pub fn decimal(text: &str, scale: u8) -> Option<Scaled> {
    if let Some(unscaled) = at_its_scale(text.as_bytes(), scale) {
        return Some(Scaled { unscaled, exact: true });
    }
    let (negative, unsigned) = split_sign(text.as_bytes());
    let (mantissa, exponent) = match unsigned.iter().position(|byte| matches!(byte, b'e' | b'E')) {
        Some(at) => {
            (&unsigned[..at], str::from_utf8(&unsigned[at + 1..]).ok()?.parse::<i32>().ok()?)
        }
        None => (unsigned, 0),
    };
    let (whole, fraction) = match mantissa.iter().position(|byte| *byte == b'.') {
        Some(at) => (&mantissa[..at], &mantissa[at + 1..]),
        None => (mantissa, &[][..]),
    };
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let mut wanted = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let (mut unscaled, mut exact) = (0_i128, true);
    for byte in whole.iter().chain(fraction) {
        let digit = char::from(*byte).to_digit(10)?;
        if wanted > 0 {
            unscaled = unscaled.checked_mul(10)?.checked_add(digit.into())?;
        } else {
            exact &= digit == 0;
        }
        wanted -= 1;
    }
    if wanted > 0 && unscaled != 0 {
        unscaled = unscaled.checked_mul(10_i128.checked_pow(wanted.try_into().ok()?)?)?;
    }
    Some(Scaled { unscaled: if negative { -unscaled } else { unscaled }, exact })
}

/// A short number with just `scale` digits after its point, which is how databases print them.
#[inline]
pub fn at_its_scale(text: &[u8], scale: u8) -> Option<i128> {
    let (negative, text) = split_sign(text);
    let (whole, [b'.', fraction @ ..]) =
        text.split_at(text.len().checked_sub(usize::from(scale) + 1)?)
    else {
        return None;
    };
    let digits = (2..=19).contains(&text.len()).then(|| append(append(0, whole)?, fraction))??;
    Some(if negative { -i128::from(digits) } else { digits.into() })
}

/// A whole number of up to 18 digits.
#[inline]
pub fn short_integer(text: &[u8]) -> Option<i64> {
    let (negative, digits) = split_sign(text);
    let number = (1..=18).contains(&digits.len()).then(|| append(0, digits))?? as i64;
    Some(if negative { -number } else { number })
}

/// The caller limits the digits to as many as fit.
#[inline]
fn append(number: u64, digits: &[u8]) -> Option<u64> {
    digits.iter().try_fold(number, |number, digit| {
        digit.is_ascii_digit().then(|| number * 10 + u64::from(digit - b'0'))
    })
}

#[inline]
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        all => (false, all),
    }
}

/// Puts the point into an integer's text, `scale` digits from the right.
pub fn with_point(unscaled: &str, scale: usize) -> String {
    let (sign, digits) = unscaled.strip_prefix('-').map_or(("", unscaled), |digits| ("-", digits));
    let digits = format!("{}{digits}", "0".repeat((scale + 1).saturating_sub(digits.len())));
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    format!("{sign}{whole}{}{fraction}", if scale == 0 { "" } else { "." })
}

pub fn boolean(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 3]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_any(["1", "t", "true"]) {
        Some(true)
    } else {
        is_any(["0", "f", "false"]).then_some(false)
    }
}

/// MySQL's way to say that there is no date.
pub fn is_zero_date(text: &str) -> bool {
    text.strip_prefix("0000-00-00")
        .is_some_and(|time| time.bytes().all(|byte| b"0:. TZ".contains(&byte)))
}

/// `2024-01-08`.
pub fn date(text: &str) -> Option<NaiveDate> {
    match text.as_bytes() {
        [year @ .., b'-', m1, m2, b'-', d1, d2] if year.len() == 4 => NaiveDate::from_ymd_opt(
            number(year)? as i32,
            number(&[*m1, *m2])?,
            number(&[*d1, *d2])?,
        ),
        _ => None,
    }
}

/// `10:13:23`, with up to nine digits of fraction.
pub fn time(text: &str) -> Option<NaiveTime> {
    let [h1, h2, b':', m1, m2, b':', s1, s2, rest @ ..] = text.as_bytes() else { return None };
    let nanos = match rest {
        [] => 0,
        [b'.', digits @ ..] if digits.len() <= 9 => {
            number(digits)? * 10_u32.pow(9 - digits.len() as u32)
        }
        _ => return None,
    };
    NaiveTime::from_hms_nano_opt(
        number(&[*h1, *h2])?,
        number(&[*m1, *m2])?,
        number(&[*s1, *s2])?,
        nanos,
    )
}

/// A date, a time if there is one, and the seconds east of UTC if the text gives them.
pub fn timestamp(text: &str) -> Option<(NaiveDateTime, Option<i32>)> {
    let (day, rest) = text.split_at_checked(10)?;
    let day = date(day)?;
    if rest.is_empty() {
        return Some((day.into(), None));
    }
    // GoldenGate puts a colon between the two.
    let rest = rest.strip_prefix([' ', 'T', ':'])?;
    let (clock, zone) = rest.split_at(rest.find(['Z', '+', '-']).unwrap_or(rest.len()));
    let east = if zone.is_empty() { None } else { Some(utc_offset(zone)?) };
    Some((day.and_time(time(clock)?), east))
}

fn utc_offset(text: &str) -> Option<i32> {
    let (sign, digits) = match text.as_bytes() {
        b"Z" => return Some(0),
        [b'+', digits @ ..] => (1, digits),
        [b'-', digits @ ..] => (-1, digits),
        _ => return None,
    };
    let seconds = match digits {
        [_, _] => number(digits)? * 3600,
        [h1, h2, b':', m1, m2] | [h1, h2, m1, m2] => {
            number(&[*h1, *h2])? * 3600 + number(&[*m1, *m2])? * 60
        }
        _ => return None,
    };
    Some(sign * seconds as i32)
}

/// One to nine digits.
fn number(digits: &[u8]) -> Option<u32> {
    let add = |sum: u32, byte: &u8| Some(sum * 10 + char::from(*byte).to_digit(10)?);
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_says_whether_digits_were_cut() {
        let scaled = |text| decimal(text, 2).map(|number| (number.unscaled, number.exact));
        assert_eq!(scaled("-12.3"), Some((-1230, true)));
        assert_eq!(scaled("007.500000000000000000000000000000000000000000"), Some((750, true)));
        assert_eq!(scaled("1.239"), Some((123, false)));
        assert_eq!(scaled("1.5E3"), Some((150_000, true)));
        assert_eq!(scaled("15e-4"), Some((0, false)));
        assert_eq!(scaled("0e999999"), Some((0, true)));
        for bad in ["", "-", ".", "1,5", "NaN", "1e", "1e99", " 1", "1.2.3"] {
            assert_eq!(scaled(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_point_goes_in_from_the_right() {
        assert_eq!(
            [with_point("-5", 2), with_point("1234", 1), with_point("7", 0)],
            ["-0.05", "123.4", "7"]
        );
    }

    #[test]
    fn a_timestamp_may_carry_an_offset() {
        let parsed = |text| timestamp(text).map(|(wall, east)| (wall.to_string(), east));
        assert_eq!(
            parsed("2024-01-08 10:00:00.25"),
            Some(("2024-01-08 10:00:00.250".into(), None))
        );
        assert_eq!(
            parsed("2024-01-08T10:00:00-03:30"),
            Some(("2024-01-08 10:00:00".into(), Some(-12_600)))
        );
        for bad in
            ["2020-00-00 00:00:00", "2024-01-08 24:00:00", "2024-01-08 10:00:00 BC", "infinity"]
        {
            assert_eq!(parsed(bad), None, "{bad}");
        }
    }
}
