//! mimalloc, except for buffers of the size of a Parquet page or of a batch's column.
//!
//! mimalloc sets 4 MB aside for each size class of those on each thread, so a process grows as it
//! meets more sizes. glibc reuses the same space for all of them. It is slower for larger ones.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ops::RangeInclusive;

use mimalloc::MiMalloc;

/// The sizes that mimalloc keeps in its "large pages".
const LEFT_TO_GLIBC: RangeInclusive<usize> = (80 << 10) + 1..=512 << 10;

pub struct Allocator;

#[inline]
fn is_left_to_glibc(size: usize) -> bool {
    cfg!(all(target_os = "linux", target_env = "gnu")) && LEFT_TO_GLIBC.contains(&size)
}

// SAFETY: a block's size alone tells which allocator owns it, and callers must pass that size back.
// Each call hands its caller's promises on to that allocator.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match is_left_to_glibc(layout.size()) {
            true => unsafe { System.alloc(layout) },
            false => unsafe { MiMalloc.alloc(layout) },
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        match is_left_to_glibc(layout.size()) {
            true => unsafe { System.alloc_zeroed(layout) },
            false => unsafe { MiMalloc.alloc_zeroed(layout) },
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match is_left_to_glibc(layout.size()) {
            true => unsafe { System.dealloc(block, layout) },
            false => unsafe { MiMalloc.dealloc(block, layout) },
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        match (is_left_to_glibc(layout.size()), is_left_to_glibc(size)) {
            (true, true) => unsafe { System.realloc(block, layout, size) },
            (false, false) => unsafe { MiMalloc.realloc(block, layout, size) },
            // SAFETY: the caller promises that the new size is valid with the old alignment.
            _ => unsafe {
                let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                    self.dealloc(block, layout);
                }
                moved
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;

    #[derive(Clone, Copy, PartialEq)]
    #[repr(align(64))]
    struct Line(usize);

    /// The tests of this binary run under its allocator.
    #[test]
    fn a_buffer_keeps_its_content_and_alignment_between_any_two_sizes() {
        let (least, most) = (LEFT_TO_GLIBC.start() / 64, LEFT_TO_GLIBC.end() / 64);
        let lengths = [1, least, least + 1, most, most + 1];
        for (from, to) in iproduct!(lengths, lengths) {
            assert!(vec![0u8; from * 64].iter().all(|&byte| byte == 0));
            let mut lines: Vec<_> = (0..from).map(Line).collect();
            lines.truncate(to);
            lines.shrink_to(to);
            lines.reserve_exact(to - lines.len());
            assert!(lines.capacity() == to && lines.as_ptr().is_aligned(), "{from} to {to}");
            assert!(lines.into_iter().eq((0..from.min(to)).map(Line)), "{from} to {to}");
        }
    }
}
