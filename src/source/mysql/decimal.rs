//! MySQL's binary DECIMAL: big-endian groups of nine digits, with a shorter group at each end.
//!
//! The first bit is flipped, and every bit of a negative number is inverted.

use std::fmt::Write;

use super::cursor::{Cursor, CursorResult, Malformed};

/// The bytes that a group of so many digits takes.
const WIDTHS: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// The bytes that a decimal takes.
pub fn width(precision: u8, scale: u8) -> usize {
    let of = |digits: u8| usize::from(digits / 9) * WIDTHS[9] + WIDTHS[usize::from(digits % 9)];
    of(precision.saturating_sub(scale)) + of(scale)
}

/// The unscaled value of a decimal of at most 38 digits.
#[inline]
pub fn unscaled(cursor: &mut Cursor, precision: u8, scale: u8) -> CursorResult<i128> {
    let mut value = 0i128;
    let negative = read_groups(cursor, precision, scale, |group, digits| {
        value = value * i128::from(10u32.pow(digits as u32)) + i128::from(group);
    })?;
    Ok(if negative { -value } else { value })
}

/// Appends a decimal of any precision, as the server prints it.
pub fn print(cursor: &mut Cursor, precision: u8, scale: u8, out: &mut String) -> CursorResult<()> {
    let mut all = String::new();
    let negative = read_groups(cursor, precision, scale, |group, digits| {
        _ = write!(all, "{group:0digits$}");
    })?;
    let (whole, fraction) = all.split_at(usize::from(precision - scale));
    let whole = whole.trim_start_matches('0');
    out.push_str(if negative { "-" } else { "" });
    out.push_str(if whole.is_empty() { "0" } else { whole });
    out.push_str(if fraction.is_empty() { "" } else { "." });
    out.push_str(fraction);
    Ok(())
}

/// Visits each group with its count of digits, and tells whether the number is negative.
#[inline]
fn read_groups(
    cursor: &mut Cursor,
    precision: u8,
    scale: u8,
    mut visit: impl FnMut(u32, usize),
) -> CursorResult<bool> {
    let whole = usize::from(precision.checked_sub(scale).ok_or(Malformed)?);
    let scale = usize::from(scale);
    let negative = cursor.0.first().ok_or(Malformed)? & 0x80 == 0;
    let full_groups = std::iter::repeat_n(9, whole / 9 + scale / 9);
    let groups = [whole % 9].into_iter().chain(full_groups).chain([scale % 9]);
    for (index, digits) in groups.filter(|digits| *digits > 0).enumerate() {
        let bits = 8 * WIDTHS[digits];
        let sign = if index == 0 { 1 << (bits - 1) } else { 0 };
        let inversion = if negative { (1 << bits) - 1 } else { 0 };
        let group = (cursor.big(WIDTHS[digits])? ^ sign ^ inversion) as u32;
        if group >= 10u32.pow(digits as u32) {
            return Err(Malformed);
        }
        visit(group, digits);
    }
    Ok(negative)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_signs_read_as_number_and_as_text() {
        for (stored, number, text) in [
            ("810DFB38D204D2", 12345678901234, "1234567890.1234"),
            ("7EF204C72DFB2D", -12345678901234, "-1234567890.1234"),
            ("80000000000005", 5, "0.0005"),
        ] {
            let stored = hex::decode(stored).unwrap();
            assert_eq!(unscaled(&mut Cursor(&stored), 14, 4), Ok(number));
            let mut printed = String::new();
            print(&mut Cursor(&stored), 14, 4, &mut printed).unwrap();
            assert_eq!(printed, text);
        }
    }
}
