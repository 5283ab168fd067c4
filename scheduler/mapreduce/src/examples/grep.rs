//! How often each match of a regular expression occurs.

use anyhow::Context;
use regex::bytes::Regex;

use crate::{Emitter, Job, Output, Result, Settings, Values};

#[derive(Clone)]
pub struct Grep(Regex);

impl Grep {
    pub fn new(settings: &Settings) -> Result<Self> {
        Ok(Self(Regex::new(
            settings.get("pattern").context("say what to look for with -D pattern=REGEX")?,
        )?))
    }
}

impl Job for Grep {
    type Key = Vec<u8>;
    type Value = u64;

    const COMBINES: bool = true;

    fn map(&mut self, _: &[u8], line: &[u8], out: &mut Emitter<Self>) -> Result<()> {
        self.0.find_iter(line).try_for_each(|found| out.emit(&found.as_bytes().to_vec(), &1))
    }

    fn combine(
        &mut self,
        text: Vec<u8>,
        counts: &mut Values<Self>,
        out: &mut Emitter<Self>,
    ) -> Result<()> {
        out.emit(&text, &counts.sum())
    }

    fn reduce(&mut self, text: Vec<u8>, counts: &mut Values<Self>, out: &mut Output) -> Result<()> {
        out.write(text, counts.sum::<u64>().to_string())
    }
}
