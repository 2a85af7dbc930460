//! Compresses the pages of a column with zstd, and leaves out its search where that finds little.
//!
//! Among scattered numbers or ids, zstd finds a short match in each value's zero bytes or length.
//! Coding the bytes by their frequency alone takes up to a fifth more space, and a third of the
//! time to write and to read. Either way a page is an ordinary zstd frame.

use std::cell::RefCell;
use std::ptr::NonNull;

use bytes::Bytes;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use zstd::zstd_safe::zstd_sys::{self as sys, ZSTD_cParameter as Parameter};
use zstd::zstd_safe::{compress_bound, get_error_name};

/// The search is left out if that costs at most one byte in this many.
const TOLERATED_GROWTH: usize = 5;
/// Both ways are tried on up to this many bytes, once in this many pages.
const TRIAL_BYTES: usize = 16 << 10;
const LEAST_TRIAL_BYTES: usize = 4 << 10;
const TRIAL_PAGES: usize = 64;
/// The search then steps over a whole block at once.
const WIDEST_STEP: i32 = 1 << 17;
/// `ZSTD_c_literalCompressionMode`, which a step turns off unless it is set to 1.
const CODES_LITERALS: Parameter = Parameter::ZSTD_c_experimentalParam5;

#[derive(Clone)]
pub struct Compressor {
    level: i32,
    searches: bool,
    pages: usize,
}

impl Compressor {
    pub fn new(level: i32) -> Self {
        Self { level, searches: true, pages: 0 }
    }

    pub fn compress(&self, bytes: &[u8]) -> Result<Bytes> {
        compress(bytes, self.level, true)
    }

    /// For a page of PLAIN values. A level above 1 asks for small files, and always searches.
    pub fn compress_plain(&mut self, bytes: &[u8]) -> Result<Bytes> {
        if self.level != 1 || bytes.len() < LEAST_TRIAL_BYTES {
            return self.compress(bytes);
        }
        let sample = &bytes[..TRIAL_BYTES.min(bytes.len())];
        if self.pages.is_multiple_of(TRIAL_PAGES) {
            let (with, without) = (self.compress(sample)?.len(), compress(sample, 1, false)?.len());
            self.searches = without > with + with / TOLERATED_GROWTH;
        }
        self.pages += 1;
        compress(bytes, self.level, self.searches)
    }
}

fn compress(bytes: &[u8], level: i32, searches: bool) -> Result<Bytes> {
    // One context for each thread rather than each column, so that it stays in the cache.
    thread_local!(static SCRATCH: RefCell<Option<ZstdContext>> = const { RefCell::new(None) });
    SCRATCH.with_borrow_mut(|scratch| {
        let context = match scratch {
            Some(context) => context,
            None => scratch.insert(ZstdContext::new()?),
        };
        context.set(Parameter::ZSTD_c_compressionLevel, level)?;
        context.set(Parameter::ZSTD_c_targetLength, if searches { 0 } else { WIDEST_STEP })?;
        context.set(CODES_LITERALS, i32::from(!searches))?;
        context.compress(bytes)
    })
}

/// The zstd crate's own context cannot set [`CODES_LITERALS`].
struct ZstdContext {
    raw: NonNull<sys::ZSTD_CCtx>,
    output: Vec<u8>,
}

impl ZstdContext {
    fn new() -> Result<Self> {
        // SAFETY: the call has no preconditions.
        let raw = NonNull::new(unsafe { sys::ZSTD_createCCtx() });
        let raw = raw.ok_or_else(|| exec_datafusion_err!("zstd is out of memory"))?;
        Ok(Self { raw, output: Vec::new() })
    }

    fn set(&mut self, parameter: Parameter, value: i32) -> Result<usize> {
        // SAFETY: the context is alive, and zstd checks the value.
        checked(unsafe { sys::ZSTD_CCtx_setParameter(self.raw.as_ptr(), parameter, value) })
    }

    fn compress(&mut self, bytes: &[u8]) -> Result<Bytes> {
        let Self { raw, output } = self;
        output.resize(output.len().max(compress_bound(bytes.len())), 0);
        let (to, from) = (output.as_mut_ptr().cast(), bytes.as_ptr().cast());
        // SAFETY: the context is alive, and each pointer comes with the length of its buffer.
        let size =
            unsafe { sys::ZSTD_compress2(raw.as_ptr(), to, output.len(), from, bytes.len()) };
        Ok(Bytes::copy_from_slice(&output[..checked(size)?]))
    }
}

impl Drop for ZstdContext {
    fn drop(&mut self) {
        // SAFETY: the context is alive, and is not used again.
        unsafe { sys::ZSTD_freeCCtx(self.raw.as_ptr()) };
    }
}

fn checked(code: usize) -> Result<usize> {
    // SAFETY: the call only looks at the number.
    match unsafe { sys::ZSTD_isError(code) } {
        0 => Ok(code),
        _ => exec_err!("zstd failed: {}", get_error_name(code)),
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// The parameter has only a number in zstd's stable header, which a release could give to
    /// another.
    #[test]
    fn the_experimental_parameter_still_decides_whether_bytes_are_coded() {
        let random = &mut StdRng::seed_from_u64(0);
        let page: Vec<u8> = (0..1 << 16).map(|_| random.random_range(0..16)).collect();
        let size = |setting| {
            let mut context = ZstdContext::new().unwrap();
            context.set(Parameter::ZSTD_c_compressionLevel, 1).unwrap();
            context.set(Parameter::ZSTD_c_targetLength, WIDEST_STEP).unwrap();
            context.set(CODES_LITERALS, setting).unwrap();
            context.compress(&page).unwrap().len()
        };
        // Each byte holds four bits.
        assert!(
            size(0) >= page.len() && size(1) < page.len() * 51 / 100,
            "{}, {}",
            size(0),
            size(1)
        );
    }

    #[test]
    fn only_scattered_numbers_go_without_the_search() {
        let random = &mut StdRng::seed_from_u64(0);
        let scattered: Vec<u64> = (0..8192).map(|_| random.random_range(0..1 << 20)).collect();
        let rising = (0..8192).collect();
        for (numbers, level, searches) in
            [(&scattered, 1, false), (&rising, 1, true), (&scattered, 3, true)]
        {
            let page: Vec<u8> = numbers.iter().flat_map(|n| n.to_le_bytes()).collect();
            let mut compressor = Compressor::new(level);
            let compressed = compressor.compress_plain(&page).unwrap();
            assert_eq!(zstd::bulk::decompress(&compressed, page.len()).unwrap(), page);
            assert_eq!(compressed == zstd::bulk::compress(&page, level).unwrap(), searches);
        }
    }
}
