//! Unpacks numbers that lie end to end in a few bits each, from the lowest bit up.

/// Eight numbers fill a whole number of bytes.
pub const GROUP: usize = 8;
/// A group, and enough after it that any number of it can be loaded with one instruction.
type Window = [u8; 40];

/// Fills `groups` with numbers of up to 32 bits. Bytes that are missing count as zeros.
pub fn unpack(bytes: &[u8], width: usize, groups: &mut [[u32; GROUP]]) {
    #[cfg(target_arch = "x86_64")]
    if width <= avx2::MAX_WIDTH && is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        return unsafe { avx2::unpack(bytes, width, groups) };
    }
    unpack_portable(bytes, width, groups)
}

pub fn unpack_portable(bytes: &[u8], width: usize, groups: &mut [[u32; GROUP]]) {
    let mask = (1u64 << width) - 1;
    for_each_window(bytes, width, groups, |window| {
        std::array::from_fn(|index| {
            let (byte, bit) = (index * width / 8 % 32, index * width % 8);
            let word = u64::from_le_bytes(std::array::from_fn(|at| window[byte + at]));
            (word >> bit & mask) as u32
        })
    });
}

/// One number of up to 64 bits.
pub fn unpack_one(bytes: &[u8], width: usize, index: usize) -> u64 {
    let word = u128::from_le_bytes(padded(bytes, index * width / 8));
    (word >> (index * width % 8) & ((1 << width) - 1)) as u64
}

/// The bytes from `start` on, followed by zeros if there are too few.
#[inline]
pub fn padded<const N: usize>(bytes: &[u8], start: usize) -> [u8; N] {
    let rest = bytes.get(start..).unwrap_or_default();
    rest.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; N];
        padded[..rest.len()].copy_from_slice(rest);
        padded
    })
}

#[inline(always)]
fn for_each_window(
    bytes: &[u8],
    width: usize,
    groups: &mut [[u32; GROUP]],
    unpack: impl Fn(&Window) -> [u32; GROUP],
) {
    for (index, group) in groups.iter_mut().enumerate() {
        *group = match bytes.get(index * width..).and_then(<[u8]>::first_chunk) {
            Some(window) => unpack(window),
            None => unpack(&padded(bytes, index * width)),
        };
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{GROUP, for_each_window};

    /// A number that starts at any bit of a byte must end within four bytes.
    pub const MAX_WIDTH: usize = 25;

    /// Each half of a vector takes the bytes of four numbers. A shuffle then gives each number the
    /// four bytes that hold it, and a shift and a mask leave its own bits.
    #[target_feature(enable = "avx2")]
    pub fn unpack(bytes: &[u8], width: usize, groups: &mut [[u32; GROUP]]) {
        let (all, half) = (_mm256_set1_epi32, (width / 2) % 16);
        let starts =
            _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), all(width as i32));
        let loaded_from = _mm256_set_m128i(_mm_set1_epi32(half as i32), _mm_setzero_si128());
        let first_bytes = _mm256_sub_epi32(_mm256_srli_epi32::<3>(starts), loaded_from);
        let shuffle =
            _mm256_add_epi32(_mm256_mullo_epi32(first_bytes, all(0x0101_0101)), all(0x0302_0100));
        let (shifts, mask) = (_mm256_and_si256(starts, all(7)), all((1 << width) - 1));
        for_each_window(bytes, width, groups, |window| {
            // SAFETY: each load takes 16 of the window's 40 bytes, from at most its 16th on.
            let loaded = unsafe {
                _mm256_loadu2_m128i(window[half..].as_ptr().cast(), window.as_ptr().cast())
            };
            let shifted = _mm256_srlv_epi32(_mm256_shuffle_epi8(loaded, shuffle), shifts);
            // SAFETY: both types are 32 bytes of plain integers.
            unsafe { transmute::<__m256i, [u32; GROUP]>(_mm256_and_si256(shifted, mask)) }
        });
    }
}
