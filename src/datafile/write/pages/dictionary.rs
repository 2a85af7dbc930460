//! Numbers the distinct values of a column chunk.

use datafusion::common::HashMap;

use super::hybrid;
use super::values::{Values, append_text};

/// Once a dictionary has grown past this, the chunk's later pages are plain.
pub const DICTIONARY_BYTES: usize = 1 << 20;
/// A view holds a string of up to this many bytes itself, padded with zeros.
const INLINE_BYTES: u32 = 12;

#[derive(Default)]
pub struct Dictionary {
    /// The dictionary page.
    plain: Vec<u8>,
    count: u32,
    numbers: HashMap<u64, u32>,
    short_texts: HashMap<u128, u32>,
    long_texts: HashMap<Box<[u8]>, u32>,
}

impl Dictionary {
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
    pub fn append_codes(&mut self, values: &Values, bytes: &mut Vec<u8>) {
        let codes: Vec<u32> = match values {
            Values::Int32(values) => {
                values.iter().map(|&n| self.number::<4>((n as u32).into())).collect()
            }
            Values::Int64(values) => values.iter().map(|&n| self.number::<8>(n as u64)).collect(),
            Values::Float(values) => {
                values.iter().map(|x| self.number::<4>(x.to_bits().into())).collect()
            }
            Values::Double(values) => {
                values.iter().map(|x| self.number::<8>(x.to_bits())).collect()
            }
            Values::Text(values) => values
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

    #[inline]
    fn number<const BYTES: usize>(&mut self, bits: u64) -> u32 {
        if let Some(&code) = self.numbers.get(&bits) {
            return code;
        }
        self.numbers.insert(bits, self.count);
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
