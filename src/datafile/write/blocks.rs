//! Holds encoded bytes in small blocks of one size.
//!
//! An allocator reuses those at once, where buffers of megabytes, each of another size, make the
//! process grow. And what has been uploaded is freed before the rest.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::mem::take;

use bytes::{Buf, Bytes};
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::reader::{ChunkReader, Length};
use object_store::PutPayloadMut;

const BLOCK_BYTES: usize = 64 << 10;

pub struct BlockWriter(PutPayloadMut);

#[derive(Clone)]
pub struct Blocks(pub VecDeque<Bytes>);

impl BlockWriter {
    /// What was written since the last call.
    pub fn take(&mut self) -> Blocks {
        Blocks(take(self).0.freeze().into_iter().collect())
    }
}

impl Default for BlockWriter {
    fn default() -> Self {
        Self(PutPayloadMut::new().with_block_size(BLOCK_BYTES))
    }
}

impl Write for BlockWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(BLOCK_BYTES);
        self.0.extend_from_slice(&bytes[..length]);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Blocks {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.0.pop_front_if(|block| block.is_empty()).is_some() {}
        self.0.front_mut().map_or(Ok(0), |block| block.reader().read(into))
    }
}

impl Length for Blocks {
    fn len(&self) -> u64 {
        self.0.iter().map(|block| block.len() as u64).sum()
    }
}

impl ChunkReader for Blocks {
    type T = Self;

    fn get_read(&self, start: u64) -> Result<Self> {
        let mut rest = self.clone();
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

    #[test]
    fn any_stretch_reads_back_across_blocks() {
        let content: Vec<u8> = (0..3 * BLOCK_BYTES + 5).map(|at| (at % 251) as u8).collect();
        let mut writer = BlockWriter::default();
        writer.write_all(&content[..3]).unwrap();
        writer.write_all(&content[3..]).unwrap();
        let blocks = writer.take();
        assert_eq!((blocks.len(), writer.take().len()), (content.len() as u64, 0));
        assert!(blocks.0.iter().all(|block| block.len() <= BLOCK_BYTES));
        for start in [0, BLOCK_BYTES - 1, BLOCK_BYTES, content.len()] {
            let rest = blocks.get_bytes(start as u64, content.len() - start).unwrap();
            assert!(rest == content[start..], "from {start}");
        }
        assert!(blocks.get_bytes(1, content.len()).is_err());
    }
}
