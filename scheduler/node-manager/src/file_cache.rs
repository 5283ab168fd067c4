//! Files that a user's next application may need again, such as an archive of Spark's jars.
//!
//! Each is a hard link to what one of that user's applications has fetched. Users share nothing,
//! since the owner of a file can change it.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tenantry_yarn::store::Url;

/// YARN's default.
const MAX_BYTES: u64 = 10 << 30;
const MAX_FILES: usize = 4096;

#[derive(PartialEq)]
pub struct Key {
    pub uid: u32,
    pub url: Url,
    pub modified_ms: u64,
}

pub struct FileCache {
    folder: PathBuf,
    /// The most recently used first.
    files: Mutex<VecDeque<(Key, PathBuf)>>,
}

impl FileCache {
    pub fn make(folder: PathBuf) -> io::Result<Self> {
        DirBuilder::new().mode(0o700).create(&folder)?;
        Ok(Self { folder, files: Mutex::default() })
    }

    /// Puts the file at `path`, and returns whether it had one.
    pub fn link(&self, key: &Key, path: &Path) -> bool {
        let mut files = self.files.lock();
        let position = files.iter().position(|(other, _)| other == key);
        let Some(file) = position.and_then(|at| files.remove(at)) else { return false };
        files.push_front(file);
        fs::hard_link(&files[0].1, path).is_ok()
    }

    pub fn add(&self, key: Key, path: &Path) {
        let cached = self.folder.join(format!("{:016x}", fastrand::u64(..)));
        if fs::hard_link(path, &cached).is_ok() {
            self.files.lock().push_front((key, cached));
            self.shrink_to(MAX_BYTES);
        }
    }

    /// Drops the least recently used. It measures the files again, since their owners can add to them.
    pub fn shrink_to(&self, most_bytes: u64) {
        let (mut count, mut bytes) = (0, 0);
        self.files.lock().retain(|(_, path)| {
            let size = path.metadata().map_or(0, |file| file.blocks() * 512);
            let fits = count < MAX_FILES && bytes + size <= most_bytes;
            if fits {
                (count, bytes) = (count + 1, bytes + size);
            } else {
                fs::remove_file(path).ok();
            }
            fits
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_found_for_its_user_and_its_time_until_newer_ones_need_the_room() {
        let folder = tempfile::tempdir().unwrap();
        let cache = FileCache::make(folder.path().join("cache")).unwrap();
        let key = |name: &str, uid, modified_ms| Key {
            uid,
            url: Url::new("nn:1".into(), name),
            modified_ms,
        };
        for name in ["a", "b", "c"] {
            fs::write(folder.path().join(name), name.repeat(1 << 20)).unwrap();
            cache.add(key(name, 1, 7), &folder.path().join(name));
            fs::remove_file(folder.path().join(name)).unwrap();
        }
        let first_byte = |key: Key| {
            let path = folder.path().join("link");
            fs::remove_file(&path).ok();
            cache.link(&key, &path).then(|| fs::read(&path).unwrap()[0])
        };
        assert_eq!([key("a", 2, 7), key("a", 1, 8)].map(first_byte), [None, None]);
        assert_eq!(first_byte(key("a", 1, 7)), Some(b'a'));

        cache.shrink_to(5 << 19);
        let left = ["a", "b", "c"].map(|name| first_byte(key(name, 1, 7)));
        assert_eq!(left, [Some(b'a'), None, Some(b'c')]);
        assert_eq!(fs::read_dir(&cache.folder).unwrap().count(), 2);
    }
}
