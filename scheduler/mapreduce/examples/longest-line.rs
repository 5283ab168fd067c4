//! A job of one's own: the length of each input file's longest line.

use tenantry_mapreduce::{Emitter, Job, Output, Result, Values};

#[derive(Clone, Default)]
struct LongestLine(u64);

impl Job for LongestLine {
    type Key = String;
    type Value = u64;

    fn map(&mut self, _: &[u8], line: &[u8], _: &mut Emitter<Self>) -> Result<()> {
        self.0 = self.0.max(line.len() as u64);
        Ok(())
    }

    fn end_map(&mut self, out: &mut Emitter<Self>) -> Result<()> {
        out.emit(&out.file().unwrap_or_default().to_owned(), &self.0)
    }

    fn reduce(&mut self, file: String, lengths: &mut Values<Self>, out: &mut Output) -> Result<()> {
        out.write(file, lengths.max().unwrap_or(0).to_string())
    }
}

fn main() -> Result<()> {
    tenantry_mapreduce::run(|_settings| Ok(LongestLine::default()))
}
