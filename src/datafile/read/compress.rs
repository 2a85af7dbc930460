//! Kernels that keep the values whose bit is set, or spread values out over the bits that are.
//!
//! Values are kept with AVX-512, and bits with BMI2, where the processor has them. Portable code
//! does the same elsewhere.

use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::buffer::BooleanBuffer;

/// A plain integer of 4, 8 or 16 bytes.
pub trait Lane: Copy + Default {}
impl Lane for u32 {}
impl Lane for u64 {}
impl Lane for u128 {}

/// The values whose bit is set. `mask` has one for each.
pub fn compress<T: Lane>(values: &[T], mask: &BooleanBuffer) -> Vec<T> {
    let words: Vec<u64> = mask.bit_chunks().iter_padded().collect();
    let count = mask.count_set_bits();
    if count < mask.len() / 16 {
        return mask.set_indices().map(|row| values[row]).collect();
    }
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("bmi2") {
        // SAFETY: the processor has both features, and every one with AVX-512 has POPCNT.
        return unsafe { compress_avx512(values, &words, count) };
    }
    compress_portable(values, &words, count)
}

fn compress_portable<T: Lane>(values: &[T], words: &[u64], count: usize) -> Vec<T> {
    let mut kept = Vec::with_capacity(count);
    let mut block = [T::default(); 64];
    for (values, word) in values.chunks(64).zip(words) {
        let mut count = 0;
        for (bit, &value) in values.iter().enumerate() {
            block[count % 64] = value;
            count += (word >> bit & 1) as usize;
        }
        kept.extend_from_slice(&block[..count]);
    }
    kept
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,bmi2,popcnt")]
fn compress_avx512<T: Lane>(values: &[T], words: &[u64], count: usize) -> Vec<T> {
    use std::arch::x86_64::*;

    let lanes = 64 / size_of::<T>();
    let (blocks, rest) = values.as_chunks::<64>();
    let mut kept: Vec<T> = Vec::with_capacity(count + 64);
    for (block, word) in blocks.iter().zip(words) {
        kept.reserve(64);
        let mut length = kept.len();
        for (index, vector) in block.chunks_exact(lanes).enumerate() {
            let bits = (word >> (index * lanes)) as u32 & ((1 << lanes) - 1);
            // SAFETY: `vector` is 64 bytes long. No more values of the block were kept than came
            // before it, so 64 bytes more fit the room that was reserved for the block.
            unsafe {
                let loaded = _mm512_loadu_si512(vector.as_ptr().cast());
                let packed = match lanes {
                    4 => _mm512_maskz_compress_epi64((_pdep_u32(bits, 0x55) * 3) as u8, loaded),
                    8 => _mm512_maskz_compress_epi64(bits as u8, loaded),
                    _ => _mm512_maskz_compress_epi32(bits as u16, loaded),
                };
                _mm512_storeu_si512(kept.as_mut_ptr().add(length).cast(), packed);
            }
            length += bits.count_ones() as usize;
        }
        // SAFETY: the stores have set every value up to `length`.
        unsafe { kept.set_len(length) };
    }
    kept.extend(compress_portable(rest, &words[blocks.len()..], rest.len()));
    kept
}

/// The bits whose bit in `mask` is set.
pub fn compress_bits(bits: &BooleanBuffer, mask: &BooleanBuffer) -> BooleanBuffer {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("bmi2") {
        // SAFETY: the processor has BMI2.
        return compress_words(bits, mask, |word, mask| unsafe {
            std::arch::x86_64::_pext_u64(word, mask)
        });
    }
    compress_words(bits, mask, extract_portable)
}

fn compress_words(
    bits: &BooleanBuffer,
    mask: &BooleanBuffer,
    extract: impl Fn(u64, u64) -> u64,
) -> BooleanBuffer {
    let mut kept = BooleanBufferBuilder::new(bits.len());
    for (word, mask) in bits.bit_chunks().iter_padded().zip(mask.bit_chunks().iter_padded()) {
        kept.append_packed_range(0..mask.count_ones() as usize, &extract(word, mask).to_le_bytes());
    }
    kept.finish()
}

fn extract_portable(word: u64, mut mask: u64) -> u64 {
    (0..mask.count_ones()).fold(0, |kept, place| {
        let bit = word >> mask.trailing_zeros() & 1;
        mask &= mask - 1;
        kept | bit << place
    })
}

/// One of `values` for each set bit, and zero for each other.
pub fn expand<T: Lane>(values: &[T], mask: &BooleanBuffer) -> Vec<T> {
    let mut spread = vec![T::default(); mask.len()];
    mask.set_indices().zip(values).for_each(|(row, &value)| spread[row] = value);
    spread
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn check<T: Lane + From<u32> + PartialEq + std::fmt::Debug>(mask: &BooleanBuffer) {
        let values = (0..mask.len() as u32).map(T::from).collect_vec();
        let expected = mask.set_indices_u32().map(T::from).collect_vec();
        let words = mask.bit_chunks().iter_padded().collect_vec();
        assert_eq!(compress(&values, mask), expected);
        assert_eq!(compress_portable(&values, &words, 0), expected);
        assert_eq!(compress(&expand(&expected, mask), mask), expected);
    }

    #[test]
    fn every_kernel_keeps_the_rows_of_its_mask() {
        for seed in 0..200 {
            let random = &mut StdRng::seed_from_u64(seed);
            let (rows, density) = (random.random_range(0..300), random.random());
            let mut draw = || {
                let bits: BooleanBuffer = (0..400).map(|_| random.random_bool(density)).collect();
                bits.slice(random.random_range(0..70), rows)
            };
            let (mask, bits) = (draw(), draw());
            check::<u32>(&mask);
            check::<u64>(&mask);
            check::<u128>(&mask);
            let expected: BooleanBuffer = mask.set_indices().map(|row| bits.value(row)).collect();
            assert_eq!(compress_bits(&bits, &mask), expected, "seed {seed}");
            assert_eq!(compress_words(&bits, &mask, extract_portable), expected, "seed {seed}");
        }
    }
}
