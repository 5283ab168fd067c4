//! Looks up one value in a BoltDB file.
//!
//! It takes no lock, since that would hold up Podman or wait for it. A lookup that meets a write
//! may find nothing, or the wrong value.

use std::fs::File;
use std::os::unix::fs::FileExt;

const MAGIC: u32 = 0xed0c_daed;
const VERSION: u32 = 2;
/// A page begins with its ID, its flags, its count of elements, and how many more pages it takes.
const PAGE_HEADER: usize = 16;
const BRANCH: u16 = 1;
const LEAF: u16 = 2;
const ELEMENT: usize = 16;
/// A bucket begins with its root page, or else with 0 and has that page inline.
const BUCKET_HEADER: usize = 16;
/// These keep a damaged file from causing an endless search or a huge read.
const MAX_DEPTH: usize = 16;
const MAX_PAGE_BYTES: usize = 16 << 20;

/// The value of the last key of `path`, in the nested buckets that the others name.
pub fn get(file: &File, path: &[&str]) -> Option<Vec<u8>> {
    let page_size = u32::from_ne_bytes(field(&meta(file, 0)?, 8)?) as usize;
    // Commits alternate between two meta pages.
    let metas = [0, page_size].into_iter().filter_map(|at| meta(file, at));
    let latest = metas.max_by_key(|meta| field(meta, 48).map(u64::from_ne_bytes))?;
    let (database, root) = (Database { file, page_size }, latest[16..][..BUCKET_HEADER].to_vec());
    path.iter().try_fold(root, |bucket, key| database.find(&bucket, key.as_bytes()))
}

/// It has the magic number, the version, the page size, flags, the root bucket, two page IDs and
/// the transaction's ID.
fn meta(file: &File, page_at: usize) -> Option<[u8; 56]> {
    let mut meta = [0; 56];
    file.read_exact_at(&mut meta, (page_at + PAGE_HEADER) as u64).ok()?;
    meta.starts_with([MAGIC, VERSION].map(u32::to_ne_bytes).as_flattened()).then_some(meta)
}

struct Database<'a> {
    file: &'a File,
    page_size: usize,
}

impl Database<'_> {
    fn find(&self, bucket: &[u8], key: &[u8]) -> Option<Vec<u8>> {
        let mut page = match u64::from_ne_bytes(field(bucket, 0)?) {
            0 => bucket.get(BUCKET_HEADER..)?.to_vec(),
            root => self.page(root)?,
        };
        for _ in 0..MAX_DEPTH {
            let count = usize::from(u16::from_ne_bytes(field(&page, 10)?));
            // An element's offsets count from its own start.
            let elements = (0..count).map_while(|index| page.get(PAGE_HEADER + index * ELEMENT..));
            match u16::from_ne_bytes(field(&page, 8)?) {
                LEAF => {
                    let mut entries = elements.filter_map(leaf_entry);
                    return entries.find(|(own, _)| *own == key).map(|(_, value)| value.to_vec());
                }
                BRANCH => {
                    let entries = elements.filter_map(branch_entry);
                    let (_, child) = entries.take_while(|(first, _)| *first <= key).last()?;
                    page = self.page(child)?;
                }
                _ => break,
            }
        }
        None
    }

    fn page(&self, id: u64) -> Option<Vec<u8>> {
        let (at, mut header) = (id.checked_mul(self.page_size as u64)?, [0; PAGE_HEADER]);
        self.file.read_exact_at(&mut header, at).ok()?;
        let length = (size_at(&header, 12)? + 1).checked_mul(self.page_size)?;
        let mut page = vec![0; Some(length).filter(|length| *length <= MAX_PAGE_BYTES)?];
        self.file.read_exact_at(&mut page, at).ok()?;
        Some(page)
    }
}

/// A key and its value.
fn leaf_entry(element: &[u8]) -> Option<(&[u8], &[u8])> {
    let (key, rest) =
        element.get(size_at(element, 4)?..)?.split_at_checked(size_at(element, 8)?)?;
    Some((key, rest.get(..size_at(element, 12)?)?))
}

/// The first key of a page, and that page's ID.
fn branch_entry(element: &[u8]) -> Option<(&[u8], u64)> {
    let key = element.get(size_at(element, 0)?..)?.get(..size_at(element, 4)?)?;
    Some((key, u64::from_ne_bytes(field(element, 8)?)))
}

fn size_at(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_ne_bytes(field(bytes, at)?) as usize)
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}
