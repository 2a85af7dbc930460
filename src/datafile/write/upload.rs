//! Sends a file to its store as it is written: in one request if it is small, or else in parts.
//!
//! object_store's `BufWriter` would send a small file without its [`NewFiles::hold`].

use bytes::Bytes;
use datafusion::common::Result;
use object_store::path::Path;
use object_store::{PutMultipartOptions, PutPayload, WriteMultipart};

use super::new_files::NewFiles;

/// A large file is uploaded in parts of 8 MiB, up to [`MOST_PARTS_AT_ONCE`] at a time.
const PART_BYTES: usize = 8 << 20;
/// On a disk, a small memory budget makes the parts as small as 1 MiB. A cloud store would refuse
/// those.
const LEAST_DISK_PART_BYTES: usize = 1 << 20;
const MOST_PARTS_AT_ONCE: usize = 4;

pub struct Upload {
    files: NewFiles,
    path: Path,
    /// The whole file, as long as that is less than a part.
    start: Vec<Bytes>,
    parts: Option<WriteMultipart>,
    part_bytes: usize,
    parts_at_once: usize,
    length: usize,
}

impl Upload {
    /// Up to half a row group may still be on its way while the next is encoded.
    pub fn new(files: NewFiles, path: Path, row_group_bytes: usize, is_on_disk: bool) -> Self {
        let least = if is_on_disk { LEAST_DISK_PART_BYTES } else { PART_BYTES };
        let part_bytes = (row_group_bytes / 2 / MOST_PARTS_AT_ONCE).clamp(least, PART_BYTES);
        let parts_at_once = (row_group_bytes / 2 / part_bytes).clamp(1, MOST_PARTS_AT_ONCE);
        Self { files, path, start: Vec::new(), parts: None, part_bytes, parts_at_once, length: 0 }
    }

    pub async fn append(&mut self, bytes: Bytes) -> Result<()> {
        self.length += bytes.len();
        if self.length < self.part_bytes {
            self.start.push(bytes);
            return Ok(());
        }
        let parts = match &mut self.parts {
            Some(parts) => parts,
            None => {
                self.files.record([self.path.clone()]);
                let options =
                    PutMultipartOptions { extensions: self.files.hold(), ..Default::default() };
                let upload = self.files.store().put_multipart_opts(&self.path, options).await?;
                self.parts.insert(WriteMultipart::new_with_chunk_size(upload, self.part_bytes))
            }
        };
        // Only bytes that complete a part start a request.
        if self.length % self.part_bytes < bytes.len() {
            parts.wait_for_capacity(self.parts_at_once).await?;
        }
        self.start.drain(..).chain([bytes]).for_each(|piece| parts.put(piece));
        Ok(())
    }

    pub async fn finish(&mut self) -> Result<()> {
        match self.parts.take() {
            Some(parts) => Ok(parts.finish().await.map(drop)?),
            None => {
                let whole: PutPayload = self.start.drain(..).collect();
                self.files.put(self.path.clone(), whole).await
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use object_store::ObjectStoreExt;
    use object_store::memory::InMemory;
    use rand::prelude::*;
    use tokio::sync::watch;

    use super::*;

    #[tokio::test]
    async fn a_file_arrives_whole_wherever_its_pieces_end() {
        let mut content = vec![0; 3 * PART_BYTES];
        StdRng::seed_from_u64(0).fill_bytes(&mut content);
        let content = Bytes::from(content);
        let ends = |part| {
            [
                vec![1, 9],
                vec![part - 1],
                vec![part],
                vec![5, part + 1, part + 1, part + 7],
                vec![part - 1, part, 3 * part - 1, 3 * part],
            ]
        };
        let on_disk = ends(LEAST_DISK_PART_BYTES).map(|ends| (ends, true));
        for (ends, is_on_disk) in
            ends(PART_BYTES).map(|ends| (ends, false)).into_iter().chain(on_disk)
        {
            let (store, path) = (Arc::new(InMemory::new()), Path::from("file"));
            let files = NewFiles::new(store.clone(), watch::channel(()).1);
            let (mut upload, mut sent) =
                (Upload::new(files.clone(), path.clone(), 0, is_on_disk), 0);
            for &end in &ends {
                upload.append(content.slice(sent..end)).await.unwrap();
                sent = end;
            }
            upload.finish().await.unwrap();
            let stored = store.get(&path).await.unwrap().bytes().await.unwrap();
            assert!(stored == content[..sent], "{ends:?}");
            assert_eq!(files.keep(), [path]);
        }
    }
}
