//! Holds the encoded bytes of a row group in blocks of 64 KiB.
//!
//! An allocator reuses small blocks of one size at once, whereas buffers of megabytes, each of
//! another size, make the process grow. Each block is also freed as soon as it has been copied or
//! uploaded.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::mem::{replace, take};

use bytes::{Buf, Bytes};
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::reader::{ChunkReader, Length};
use parking_lot::Mutex;

const BLOCK_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct BlockWriter {
    full: VecDeque<Bytes>,
    /// The block being filled. The first block grows as it fills, since a wide table has many
    /// columns that stay small.
    open: Vec<u8>,
}

#[derive(Clone, Default)]
pub struct BlockBuffer(pub VecDeque<Bytes>);

/// A column chunk that the parquet crate can read only once, so that each block is freed as it is
/// read.
pub struct ReadOnce(Mutex<BlockBuffer>);

impl BlockWriter {
    /// What was written since the last call.
    pub fn take(&mut self) -> BlockBuffer {
        let Self { mut full, open } = take(self);
        full.extend((!open.is_empty()).then(|| open.into()));
        BlockBuffer(full)
    }

    pub fn len(&self) -> usize {
        self.full.len() * BLOCK_BYTES + self.open.len()
    }
}

impl Write for BlockWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.open.len() == BLOCK_BYTES {
            self.full.push_back(replace(&mut self.open, Vec::with_capacity(BLOCK_BYTES)).into());
        }
        let length = bytes.len().min(BLOCK_BYTES - self.open.len());
        self.open.reserve_exact((self.open.len() + length).next_power_of_two() - self.open.len());
        self.open.extend_from_slice(&bytes[..length]);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl BlockBuffer {
    pub fn len(&self) -> u64 {
        self.0.iter().map(|block| block.len() as u64).sum()
    }
}

impl Read for BlockBuffer {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.0.pop_front_if(|block| block.is_empty()).is_some() {}
        self.0.front_mut().map_or(Ok(0), |block| block.reader().read(into))
    }
}

impl From<BlockBuffer> for ReadOnce {
    fn from(blocks: BlockBuffer) -> Self {
        Self(blocks.into())
    }
}

impl Length for ReadOnce {
    fn len(&self) -> u64 {
        self.0.lock().len()
    }
}

impl ChunkReader for ReadOnce {
    type T = BlockBuffer;

    fn get_read(&self, start: u64) -> Result<BlockBuffer> {
        let mut rest = take(&mut *self.0.lock());
        io::copy(&mut rest.by_ref().take(start), &mut io::sink())?;
        Ok(rest)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let mut bytes = vec![0; length];
        self.get_read(start)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn content() -> Vec<u8> {
        (0..3 * BLOCK_BYTES + 5).map(|at| (at % 251) as u8).collect()
    }

    fn written(content: &[u8]) -> BlockBuffer {
        let mut writer = BlockWriter::default();
        writer.write_all(&content[..3]).unwrap();
        writer.write_all(&content[3..]).unwrap();
        assert_eq!(writer.len(), content.len());
        let blocks = writer.take();
        assert_eq!((blocks.len(), writer.take().len()), (content.len() as u64, 0));
        blocks
    }

    #[test]
    fn any_stretch_reads_back_across_blocks() {
        let content = content();
        let blocks = written(&content);
        assert!(blocks.0.iter().all(|block| block.len() <= BLOCK_BYTES));
        for start in [0, BLOCK_BYTES - 1, BLOCK_BYTES, content.len()] {
            let reader = ReadOnce::from(blocks.clone());
            let rest = reader.get_bytes(start as u64, content.len() - start).unwrap();
            assert!(rest == content[start..], "from {start}");
        }
        assert!(ReadOnce::from(blocks).get_bytes(1, content.len()).is_err());
    }

    #[test]
    fn a_block_is_let_go_once_it_has_been_read() {
        let blocks = written(&content());
        let (first, last) = (blocks.0[0].clone(), blocks.0[3].clone());
        let reader = ReadOnce::from(blocks);
        let mut rest = reader.get_read(0).unwrap();
        rest.read_exact(&mut vec![0; BLOCK_BYTES + 1]).unwrap();
        assert_eq!((first.is_unique(), last.is_unique()), (true, false));
    }
}
