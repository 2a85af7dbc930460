//! Parses booleans and times as databases and change messages print them, without rounding.

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};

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
