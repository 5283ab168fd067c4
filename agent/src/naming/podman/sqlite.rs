//! Looks up one row in an SQLite file, whose layout is at <https://sqlite.org/fileformat.html>.
//!
//! It takes no lock, since that would hold up Podman or wait for it. A lookup that meets a write
//! may find nothing, or the wrong row. Podman uses no write-ahead log, so all rows are in this file.

use std::fs::File;
use std::os::unix::fs::FileExt;

use foldhash::HashSet;

const MAGIC: &[u8] = b"SQLite format 3\0";
/// It is at the start of page 1, which is the root of the table of tables.
const FILE_HEADER: usize = 100;
const INTERIOR: u8 = 5;
const LEAF: u8 = 13;
/// This keeps a damaged file from causing a huge read.
const MAX_ROW_BYTES: usize = 16 << 20;

/// The columns of a row, as they are stored.
type Row = Vec<Vec<u8>>;

/// The row of `table` whose first column is the text `key`.
pub fn get(file: &File, table: &str, key: &str) -> Option<Row> {
    let mut header = [0; FILE_HEADER];
    file.read_exact_at(&mut header, 0).ok().filter(|()| header.starts_with(MAGIC))?;
    let page_size = match number(&header[16..18]) {
        1 => 65_536,
        size => Some(size).filter(|size| *size >= 512)?,
    };
    let database = Database { file, page_size, usable: page_size - usize::from(header[20]) };
    let root = number(database.find(1, &["table", table])?.get(3)?);
    database.find(root, &[key])
}

struct Database<'a> {
    file: &'a File,
    page_size: usize,
    /// Of each page, in bytes.
    usable: usize,
}

impl Database<'_> {
    /// Scans a table for the row that begins with `keys`. They must be short, so that they are
    /// never on an overflow page.
    fn find(&self, root: usize, keys: &[&str]) -> Option<Row> {
        let (mut to_visit, mut visited) = (vec![root], HashSet::default());
        while let Some(id) = to_visit.pop().filter(|id| visited.insert(*id)) {
            let page = self.page(id)?;
            let header = &page[if id == 1 { FILE_HEADER } else { 0 }..];
            let pointers = header[if header[0] == INTERIOR { 12 } else { 8 }..].chunks_exact(2);
            let cells =
                pointers.take(number(&header[3..5])).filter_map(|at| page.get(number(at)..));
            match header[0] {
                INTERIOR => {
                    let children = cells.chain([&header[8..]]).filter_map(|cell| cell.get(..4));
                    to_visit.extend(children.map(number));
                }
                LEAF => {
                    let begins_with_keys = |record: &[u8]| {
                        columns(record).take(keys.len()).eq(keys.iter().map(|key| key.as_bytes()))
                    };
                    let mut payloads = cells.filter_map(|cell| self.payload(cell));
                    if let Some(payload) = payloads.find(|it| begins_with_keys(it.local)) {
                        return Some(columns(&self.whole(&payload)?).map(Vec::from).collect());
                    }
                }
                _ => break,
            }
        }
        None
    }

    fn payload<'a>(&self, mut cell: &'a [u8]) -> Option<Payload<'a>> {
        let (length, _row_id) = (take_varint(&mut cell)?, take_varint(&mut cell)?);
        let (least, most) = ((self.usable - 12) * 32 / 255 - 23, self.usable - 35);
        if length <= most {
            return Some(Payload { length, local: cell.get(..length)?, overflow: 0 });
        }
        // As much stays in the cell as leaves the overflow pages full, if that fits.
        let in_cell = least + (length - least) % (self.usable - 4);
        let (local, rest) = cell.split_at_checked(if in_cell <= most { in_cell } else { least })?;
        (length <= MAX_ROW_BYTES).then_some(Payload {
            length,
            local,
            overflow: number(rest.get(..4)?),
        })
    }

    fn whole(&self, payload: &Payload) -> Option<Vec<u8>> {
        let (mut record, mut next) = (payload.local.to_vec(), payload.overflow);
        while record.len() < payload.length {
            let page = self.page(next)?;
            next = number(&page[..4]);
            record.extend(&page[4..]);
        }
        record.truncate(payload.length);
        Some(record)
    }

    fn page(&self, id: usize) -> Option<Vec<u8>> {
        let (at, mut page) =
            (id.checked_sub(1)?.checked_mul(self.page_size)?, vec![0; self.usable]);
        self.file.read_exact_at(&mut page, at as u64).ok()?;
        Some(page)
    }
}

/// A record: its start, and the first page of the rest.
struct Payload<'a> {
    length: usize,
    local: &'a [u8],
    overflow: usize,
}

/// Those that are whole in `record`, which may be only the start of one.
fn columns(record: &[u8]) -> impl Iterator<Item = &[u8]> {
    let parts = take_varint(&mut &*record).and_then(|header| record.split_at_checked(header));
    let (mut types, mut body) = parts.unwrap_or_default();
    take_varint(&mut types);
    std::iter::from_fn(move || {
        let length = match take_varint(&mut types)? {
            small @ ..12 => [0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0][small],
            text_or_blob => (text_or_blob - 12) / 2,
        };
        body.split_off(..length)
    })
}

fn take_varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0;
    for _ in 0..8 {
        let byte = *bytes.split_off_first()?;
        value = value << 7 | usize::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(value);
        }
    }
    Some(value << 8 | usize::from(*bytes.split_off_first()?))
}

fn number(big_endian: &[u8]) -> usize {
    big_endian.iter().fold(0, |value, byte| value << 8 | usize::from(*byte))
}
