//! How often each word occurs.

use crate::{Emitter, Job, Output, Result, Values};

#[derive(Clone, Default)]
pub struct WordCount {
    word: Vec<u8>,
}

impl Job for WordCount {
    type Key = Vec<u8>;
    type Value = u64;

    const COMBINES: bool = true;

    fn map(&mut self, _: &[u8], line: &[u8], out: &mut Emitter<Self>) -> Result<()> {
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        words.try_for_each(|word| {
            word.clone_into(&mut self.word);
            out.emit(&self.word, &1)
        })
    }

    fn combine(
        &mut self,
        word: Vec<u8>,
        counts: &mut Values<Self>,
        out: &mut Emitter<Self>,
    ) -> Result<()> {
        out.emit(&word, &counts.sum())
    }

    fn reduce(&mut self, word: Vec<u8>, counts: &mut Values<Self>, out: &mut Output) -> Result<()> {
        out.write(word, counts.sum::<u64>().to_string())
    }
}
