//! A local file that gets its name only once it is whole.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path as FsPath, PathBuf};

use object_store::{Extensions, PutPayload};
use uuid::Uuid;

use super::disk::{create_folder, parent, sync_folder};

/// Cleanup may remove an empty folder just after a writer has made it.
const FOLDER_ATTEMPTS: usize = 16;

/// A file being written beside its target. Dropping it removes it.
#[derive(Debug)]
pub(super) struct Staged {
    pub file: File,
    pub path: PathBuf,
    target: PathBuf,
    /// The writer's own values, which tell it by their drop that the write has ended.
    pub extensions: Extensions,
}

impl Staged {
    pub fn beside(target: &FsPath, extensions: Extensions) -> io::Result<Self> {
        let path = target.with_file_name(format!(".{}.tmp", Uuid::new_v4()));
        let mut opened = File::create_new(&path);
        for _ in 0..FOLDER_ATTEMPTS {
            if !opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                break;
            }
            opened = create_folder(parent(target)).and_then(|_| File::create_new(&path));
        }
        Ok(Self { file: opened?, path, target: target.to_owned(), extensions })
    }

    pub fn write_at(&mut self, offset: u64, payload: &PutPayload) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(offset))?;
        payload.iter().try_for_each(|chunk| self.file.write_all(chunk))
    }

    /// Others read the file as soon as it has its name, so its bytes are synced first.
    pub fn create(&self) -> io::Result<()> {
        self.file.sync_all()?;
        match fs::hard_link(&self.path, &self.target) {
            // NFS sends a request again if its reply is lost, and the second finds the first's link.
            Err(error) if !self.is_linked()? => Err(error),
            _ => sync_folder(parent(&self.target)),
        }
    }

    #[cfg(unix)]
    fn is_linked(&self) -> io::Result<bool> {
        use std::os::unix::fs::MetadataExt;
        let own = fs::metadata(&self.path)?;
        // A client may have cached the count, and expiry may have removed the target.
        Ok(own.nlink() > 1 || fs::metadata(&self.target).is_ok_and(|to| to.ino() == own.ino()))
    }

    #[cfg(not(unix))]
    fn is_linked(&self) -> io::Result<bool> {
        let own = fs::read(&self.path)?;
        Ok(fs::read(&self.target).is_ok_and(|found| found == own))
    }

    /// A new file has no readers until a later commit lists it. Naming it before the sync lets
    /// one journal write cover both the file and its folder.
    pub fn replace(&self) -> io::Result<()> {
        if self.target.exists() {
            self.file.sync_all()?;
        }
        fs::rename(&self.path, &self.target)?;
        self.file.sync_all()?;
        sync_folder(parent(&self.target))
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_that_is_there_already_counts_only_if_it_is_our_own() {
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("snapshot-1");
        let [ours, rival] = ["ours", "rival"].map(|text| {
            let mut staged = Staged::beside(&target, Extensions::new()).unwrap();
            staged.write_at(0, &text.into()).unwrap();
            staged
        });
        fs::hard_link(&ours.path, &target).unwrap();
        ours.create().unwrap();
        assert_eq!(rival.create().unwrap_err().kind(), ErrorKind::AlreadyExists);
    }
}
