//! A segment: a folder that never changes, with a Parquet file for each table that has rows.
//!
//! The folder is called `FIRST-LAST-START-END-BYTES`, so that opening a store reads no segment.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use tenantry_service::integrity::checksum;
use tenantry_service::{make_private_folder, sync_folder};
use tenantry_usage::Span;

use super::interval::Record;
use super::parquet_file;
use super::schema::Table;

/// Where a segment is written, beside the tiers' folders, so that no pattern for those matches it.
const UNFINISHED: &str = "unfinished";
/// A line for each file, with its table and its CRC32C, and then the CRC32C of those lines.
const MANIFEST: &str = "manifest";
const BLOCK_BYTES: u64 = 4096;

pub struct Segment {
    /// As in [`Record`].
    pub first: u64,
    pub last: u64,
    pub span: Span,
    /// On disk.
    pub bytes: u64,
    pub path: PathBuf,
}

impl Segment {
    /// Those in a tier's folder, oldest first.
    pub fn list(folder: &Path) -> Vec<Self> {
        let parse = |path: PathBuf| {
            let numbers = path.file_name()?.to_str()?.split('-').map(|number| number.parse().ok());
            let [first, last, start, end, bytes] = *numbers.collect::<Option<Vec<u64>>>()? else {
                return None;
            };
            Some(Self { first, last, span: Span { start, end }, bytes, path })
        };
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut segments = Vec::from_iter(entries.filter_map(|entry| parse(entry.path())));
        segments.sort_by_key(|segment| segment.first);
        segments
    }

    /// Writes records, of which there is at least one, into a tier's folder.
    pub fn write(
        folder: &Path,
        tables: &[&Table],
        records: &[Arc<Record>],
    ) -> anyhow::Result<Self> {
        let unfinished = folder.with_file_name(UNFINISHED);
        fs::remove_dir_all(&unfinished).ok();
        let written = Self::write_through(&unfinished, folder, tables, records);
        fs::remove_dir_all(&unfinished).ok();
        written.with_context(|| format!("cannot write a segment in {}", folder.display()))
    }

    fn write_through(
        unfinished: &Path,
        folder: &Path,
        tables: &[&Table],
        records: &[Arc<Record>],
    ) -> anyhow::Result<Self> {
        make_private_folder(unfinished)?;
        let (mut manifest, mut files, mut bytes) = (String::new(), Vec::new(), BLOCK_BYTES);
        let mut save = |name: &str, contents: &[u8]| {
            bytes += (contents.len() as u64).next_multiple_of(BLOCK_BYTES);
            let mut file = File::create(unfinished.join(name))?;
            file.write_all(contents).map(|()| files.push(file))
        };
        for table in tables {
            let Some(contents) = parquet_file::write(table, records)? else { continue };
            save(&format!("{}.parquet", table.name), &contents)?;
            manifest += &format!("{} {:08x}\n", table.name, checksum(&[&contents]));
        }
        save(MANIFEST, format!("{manifest}{:08x}\n", checksum(&[manifest.as_bytes()])).as_bytes())?;
        files.iter().try_for_each(File::sync_data)?;
        sync_folder(unfinished)?;

        let (first, last) = (records[0].first, records[records.len() - 1].last);
        let span = records.iter().map(|record| record.span()).fold(records[0].span(), Span::hull);
        let path =
            folder.join(format!("{first:010}-{last:010}-{}-{}-{bytes}", span.start, span.end));
        fs::rename(unfinished, &path)?;
        sync_folder(folder)?;
        Ok(Self { first, last, span, bytes, path })
    }

    /// The file of a table, checked. None, if the table has no rows here.
    pub fn load(&self, table: &Table) -> anyhow::Result<Option<Bytes>> {
        let manifest = fs::read_to_string(self.path.join(MANIFEST))?;
        let (lines, sum) =
            manifest.split_at(manifest.trim_end().rfind('\n').map_or(0, |at| at + 1));
        let is_sum_of =
            |sum: &str, bytes: &[u8]| sum.trim_end() == format!("{:08x}", checksum(&[bytes]));
        ensure!(is_sum_of(sum, lines.as_bytes()), "its manifest fails its checksum");
        let mut listed = lines.lines().filter_map(|line| line.split_once(' '));
        let Some((_, sum)) = listed.find(|(name, _)| *name == table.name) else { return Ok(None) };
        let contents = fs::read(self.path.join(format!("{}.parquet", table.name)))?;
        ensure!(is_sum_of(sum, &contents), "{}.parquet fails its checksum", table.name);
        Ok(Some(contents.into()))
    }
}
