//! Decimal numbers as text: the one parser of them, for users' values, files and sources alike.

/// Digits with an optional sign, point and exponent.
pub struct Number<'a> {
    pub text: &'a str,
    pub whole: &'a [u8],
    pub fraction: Option<&'a [u8]>,
    pub exponent: Option<i32>,
}

/// A number at some scale, cut off towards zero.
#[derive(Debug, PartialEq, Eq)]
pub struct Scaled {
    pub unscaled: i128,
    /// False if digits other than zero were cut off.
    pub exact: bool,
    /// What rounding half away from zero adds: 0, 1 or -1.
    pub carry: i128,
}

impl<'a> Number<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (whole, rest) = split_digits(split_sign(text.as_bytes()).1);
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

    /// The number with `scale` digits after its point, or `None` if that takes more than 128 bits.
    fn at_scale(&self, scale: u8) -> Option<Scaled> {
        let mut wanted =
            self.whole.len() as i64 + i64::from(self.exponent.unwrap_or(0)) + i64::from(scale);
        let (mut unscaled, mut exact, mut carry) = (0_i128, true, 0);
        for digit in self.whole.iter().chain(self.fraction.unwrap_or_default()).map(|it| it - b'0')
        {
            if wanted > 0 {
                unscaled = unscaled.checked_mul(10)?.checked_add(digit.into())?;
            } else {
                exact &= digit == 0;
                carry += i128::from(wanted == 0 && digit >= 5);
            }
            wanted -= 1;
        }
        if wanted > 0 && unscaled != 0 {
            unscaled = unscaled.checked_mul(10_i128.checked_pow(wanted.try_into().ok()?)?)?;
        }
        let sign = if self.text.starts_with('-') { -1 } else { 1 };
        Some(Scaled { unscaled: sign * unscaled, exact, carry: sign * carry })
    }
}

pub fn decimal(text: &str, scale: u8) -> Option<Scaled> {
    match at_its_scale(text.as_bytes(), scale) {
        Some(unscaled) => Some(Scaled { unscaled, exact: true, carry: 0 }),
        None => Number::parse(text)?.at_scale(scale),
    }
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

/// Appends decimal digits to a number. The caller passes no more than fit in 64 bits.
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

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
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
}
