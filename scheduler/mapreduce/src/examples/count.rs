//! How often each word occurs, or each match of a regular expression.

use anyhow::Context;
use regex::bytes::Regex;

use crate::{Emitter, Job, Output, Result, Settings, Values};

#[derive(Clone, Default)]
pub struct Count {
    /// Without one, words are counted.
    pattern: Option<Regex>,
    key: Vec<u8>,
}

impl Count {
    pub fn matches(settings: &Settings) -> Result<Self> {
        let pattern =
            settings.get("pattern").context("say what to look for with -D pattern=REGEX")?;
        Ok(Self { pattern: Some(Regex::new(pattern)?), key: Vec::new() })
    }
}

impl Job for Count {
    type Key = Vec<u8>;
    type Value = u64;

    const COMBINES: bool = true;

    fn map(&mut self, _: &[u8], line: &[u8], out: &mut Emitter<Self>) -> Result<()> {
        let emit = |found: &[u8]| {
            found.clone_into(&mut self.key);
            out.emit(&self.key, &1)
        };
        match &self.pattern {
            Some(pattern) => pattern.find_iter(line).map(|it| it.as_bytes()).try_for_each(emit),
            None => {
                line.split(u8::is_ascii_whitespace).filter(|it| !it.is_empty()).try_for_each(emit)
            }
        }
    }

    fn combine(
        &mut self,
        key: Vec<u8>,
        counts: &mut Values<Self>,
        out: &mut Emitter<Self>,
    ) -> Result<()> {
        out.emit(&key, &counts.sum())
    }

    fn reduce(&mut self, key: Vec<u8>, counts: &mut Values<Self>, out: &mut Output) -> Result<()> {
        out.write(key, counts.sum::<u64>().to_string())
    }
}
