//! Numbers the distinct values of a column chunk.

use datafusion::common::HashMap;

use super::bounds::PageBounds;
use super::hybrid;
use super::values::{PageValues, append_text};

/// Once a dictionary has grown past this, the chunk's later pages are plain.
pub const DICTIONARY_BYTES: usize = 1 << 20;
/// A view holds a string of up to this many bytes itself, padded with zeros.
const INLINE_BYTES: u32 = 12;
/// A wider window would be no kinder to the cache than a hash table.
const WIDEST_WINDOW: u64 = 1 << 17;
const NO_CODE: u32 = u32::MAX;

#[derive(Default)]
pub struct DictionaryEncoder {
    /// The dictionary page.
    plain: Vec<u8>,
    count: u32,
    /// The codes of the integers from `window_start` on, which need no hashing.
    window: Vec<u32>,
    window_start: u64,
    /// Those of all other numbers.
    numbers: HashMap<u64, u32>,
    short_texts: HashMap<u128, u32>,
    long_texts: HashMap<Box<[u8]>, u32>,
}

impl DictionaryEncoder {
    pub fn plain(&self) -> &[u8] {
        &self.plain
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn is_full(&self) -> bool {
        self.plain.len() > DICTIONARY_BYTES
    }

    /// Appends the body of a data page for at least one value.
    pub fn append_codes(
        &mut self,
        values: &PageValues,
        bounds: Option<&PageBounds>,
        bytes: &mut Vec<u8>,
    ) {
        // The window never moves once a value has a code, so that none gets a second.
        match bounds.filter(|_| self.count == 0) {
            Some(&PageBounds::Int32(min, max)) => self.place_window(min.into(), max.into()),
            Some(&PageBounds::Int64(min, max)) => self.place_window(min, max),
            _ => {}
        }
        let codes: Vec<u32> = match values {
            PageValues::Int32(values) => {
                values.iter().map(|&n| self.number::<4>(n as u64)).collect()
            }
            PageValues::Int64(values) => {
                values.iter().map(|&n| self.number::<8>(n as u64)).collect()
            }
            PageValues::Float(values) => {
                values.iter().map(|x| self.number::<4>(x.to_bits().into())).collect()
            }
            PageValues::Double(values) => {
                values.iter().map(|x| self.number::<8>(x.to_bits())).collect()
            }
            PageValues::Text(values) => values
                .views()
                .iter()
                .zip(values.bytes_iter())
                .map(|(&view, text)| self.text(view, text))
                .collect(),
        };
        let width = (self.count - 1).max(1).ilog2() + 1;
        bytes.push(width as u8);
        hybrid::append(&codes, width, bytes);
    }

    /// Leaves room on both sides, since later pages tend to reach a little further.
    fn place_window(&mut self, min: i64, max: i64) {
        let span = max.abs_diff(min);
        if span < WIDEST_WINDOW {
            let margin = (span / 2).min((WIDEST_WINDOW - span) / 2);
            self.window_start = (min as u64).wrapping_sub(margin);
            self.window = vec![NO_CODE; (span + 1 + 2 * margin) as usize];
        }
    }

    #[inline(always)]
    fn number<const BYTES: usize>(&mut self, bits: u64) -> u32 {
        let place = usize::try_from(bits.wrapping_sub(self.window_start)).unwrap_or(usize::MAX);
        match self.window.get(place).or_else(|| self.numbers.get(&bits)) {
            Some(&code) if code != NO_CODE => code,
            _ => self.add_number::<BYTES>(bits, place),
        }
    }

    #[inline(never)]
    fn add_number<const BYTES: usize>(&mut self, bits: u64, place: usize) -> u32 {
        match self.window.get_mut(place) {
            Some(code) => *code = self.count,
            None => _ = self.numbers.insert(bits, self.count),
        }
        self.plain.extend_from_slice(&bits.to_le_bytes()[..BYTES]);
        self.next_code()
    }

    #[inline]
    fn text(&mut self, view: u128, text: &[u8]) -> u32 {
        let is_short = view as u32 <= INLINE_BYTES;
        if let Some(&code) =
            if is_short { self.short_texts.get(&view) } else { self.long_texts.get(text) }
        {
            return code;
        }
        match is_short {
            true => self.short_texts.insert(view, self.count),
            false => self.long_texts.insert(text.into(), self.count),
        };
        append_text(text, &mut self.plain);
        self.next_code()
    }

    fn next_code(&mut self) -> u32 {
        self.count += 1;
        self.count - 1
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn an_integer_has_one_code_inside_the_window_or_outside() {
        let wide = WIDEST_WINDOW as i64;
        let later = vec![i64::MIN, i64::MIN + 1, -wide, -3, -1, 0, 1, 9, wide, i64::MAX];
        let firsts = [
            [-2, 2],
            [0, wide - 1],
            [0, wide],
            [i64::MIN, i64::MIN + 4],
            [i64::MAX; 2],
            [i64::MAX - 4, i64::MAX],
            [i64::MIN, i64::MAX],
        ];
        for first in firsts {
            let pages = [first.to_vec(), later.clone(), first.to_vec(), later.clone()];
            let mut dictionary = DictionaryEncoder::default();
            for page in &pages {
                let values = PageValues::Int64(page.clone().into());
                dictionary.append_codes(&values, PageBounds::of(&values).as_ref(), &mut Vec::new());
            }
            let distinct = pages.concat().into_iter().unique().collect_vec();
            let plain = distinct.iter().flat_map(|n| n.to_le_bytes()).collect_vec();
            assert_eq!(dictionary.plain(), plain);
            let codes = distinct.iter().map(|&n| dictionary.number::<8>(n as u64));
            assert!(codes.eq(0..distinct.len() as u32));
        }
    }
}
