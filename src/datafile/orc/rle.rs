//! ORC's run-length encodings of unsigned integers, which orc-rust keeps to itself.
//!
//! Sums wrap, since writers put negative numbers into these streams too.

/// All the numbers of a decompressed stream. `None` if it is damaged.
pub fn decode(bytes: &[u8], is_version_2: bool) -> Option<Vec<u64>> {
    let (mut input, mut numbers) = (RleInput(bytes), Vec::new());
    while let Some(first) = input.byte() {
        match is_version_2 {
            true => input.version_2_run(first, &mut numbers)?,
            false => input.version_1_run(first, &mut numbers)?,
        }
    }
    Some(numbers)
}

/// A stream of at least `count` zeros.
pub fn zeros(count: usize, is_version_2: bool) -> Vec<u8> {
    match is_version_2 {
        true => [0xc1, 0xff, 0, 0].repeat(count.div_ceil(512)),
        false => [0x7f, 0, 0].repeat(count.div_ceil(130)),
    }
}

/// The widths in bits that version 2 can name, by their code.
fn widths() -> impl Iterator<Item = usize> {
    (1..=24).chain([26, 28, 30, 32, 40, 48, 56, 64])
}

fn width(code: u8) -> Option<usize> {
    widths().nth(usize::from(code & 31))
}

fn steps(first: u64, step: u64, count: usize) -> impl Iterator<Item = u64> {
    (0..count as u64).map(move |at| first.wrapping_add(step.wrapping_mul(at)))
}

struct RleInput<'a>(&'a [u8]);

impl RleInput<'_> {
    fn version_1_run(&mut self, first: u8, numbers: &mut Vec<u64>) -> Option<()> {
        if first < 0x80 {
            let step = self.byte()? as i8 as u64;
            numbers.extend(steps(self.varint()?, step, usize::from(first) + 3));
        } else {
            for _ in 0..first.wrapping_neg() {
                numbers.push(self.varint()?);
            }
        }
        Some(())
    }

    fn version_2_run(&mut self, first: u8, numbers: &mut Vec<u64>) -> Option<()> {
        if first >> 6 == 0 {
            let repeated = self.packed(8 * usize::from((first >> 3) + 1), 1)?[0];
            numbers.extend(steps(repeated, 0, usize::from(first & 7) + 3));
            return Some(());
        }
        let count = (usize::from(first & 1) << 8 | usize::from(self.byte()?)) + 1;
        let bits = width(first >> 1)?;
        numbers.extend(match first >> 6 {
            1 => self.packed(bits, count)?,
            2 => self.patched(bits, count)?,
            _ => self.deltas(bits, count)?,
        });
        Some(())
    }

    /// Small numbers above a base, and a list of the high bits of the few large ones.
    fn patched(&mut self, bits: usize, count: usize) -> Option<Vec<u64>> {
        let (third, fourth) = (self.byte()?, self.byte()?);
        let (base_bits, patch_bits) = (8 * usize::from((third >> 5) + 1), width(third)?);
        let (stored, sign) = (self.packed(base_bits, 1)?[0], 1 << (base_bits - 1));
        let base = if stored & sign == 0 { stored } else { (stored ^ sign).wrapping_neg() };
        let mut numbers = self.packed(bits, count)?;
        let entry_bits = widths().find(|&entry| entry > patch_bits + usize::from(fourth >> 5))?;
        let mut at = 0;
        for entry in self.packed(entry_bits, usize::from(fourth & 31))? {
            at += (entry >> patch_bits) as usize;
            *numbers.get_mut(at)? |= (entry & ((1 << patch_bits) - 1)).checked_shl(bits as u32)?;
        }
        Some(numbers.into_iter().map(|number| number.wrapping_add(base)).collect())
    }

    /// A rising or falling run. The narrowest width stands for a fixed step.
    fn deltas(&mut self, bits: usize, count: usize) -> Option<Vec<u64>> {
        let (first, zigzag) = (self.varint()?, self.varint()?);
        let (step, falls) = (zigzag >> 1 ^ (zigzag & 1).wrapping_neg(), zigzag & 1 == 1);
        if bits == 1 {
            return Some(steps(first, step, count).collect());
        }
        let mut last = first.wrapping_add(step);
        let mut numbers = vec![first, last];
        for delta in self.packed(bits, count.checked_sub(2)?)? {
            last = if falls { last.wrapping_sub(delta) } else { last.wrapping_add(delta) };
            numbers.push(last);
        }
        Some(numbers)
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn varint(&mut self) -> Option<u64> {
        let last = self.0.iter().take(10).position(|&byte| byte < 0x80)?;
        let bytes = self.0.split_off(..last + 1)?;
        Some(bytes.iter().rfold(0, |number, &byte| number << 7 | u64::from(byte & 0x7f)))
    }

    /// Numbers of `bits` bits each, the highest bit first.
    fn packed(&mut self, bits: usize, count: usize) -> Option<Vec<u64>> {
        let bytes = self.0.split_off(..(bits * count).div_ceil(8))?;
        let number = |at: usize| {
            let (start, end) = (at * bits, (at + 1) * bits);
            let held = &bytes[start / 8..end.div_ceil(8)];
            let word = held.iter().fold(0, |word, &byte| word << 8 | u128::from(byte));
            (word >> (end.next_multiple_of(8) - end)) as u64 & u64::MAX >> (64 - bits)
        };
        Some((0..count).map(number).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_examples_of_the_specification_decode() {
        let patched = [2030, 2000, 2020, 1_000_000].into_iter().chain((2040..=2190).step_by(10));
        let examples: [(&str, bool, Vec<u64>); 7] = [
            ("610007", false, vec![7; 100]),
            ("61ff64", false, (1..=100).rev().collect()),
            ("fb020306070b", false, vec![2, 3, 6, 7, 11]),
            ("0a2710", true, vec![10_000; 5]),
            ("5e035ca1ab1edeadbeef", true, vec![23713, 43806, 57005, 48879]),
            ("8e132b2107d01e00147028323c46505a646e78828c96a0aab4befce8", true, patched.collect()),
            ("c609020222424246", true, vec![2, 3, 5, 7, 11, 13, 17, 19, 23, 29]),
        ];
        for (stream, is_version_2, numbers) in examples {
            let stream = hex::decode(stream).unwrap();
            assert_eq!(decode(&stream, is_version_2), Some(numbers));
            assert_eq!(decode(&stream[..stream.len() - 1], is_version_2), None);
        }
    }

    #[test]
    fn zeros_decode_as_zeros() {
        assert_eq!(decode(&zeros(513, true), true), Some(vec![0; 1024]));
        assert_eq!(decode(&zeros(131, false), false), Some(vec![0; 260]));
    }
}
