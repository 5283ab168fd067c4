//! Each name's numbers, in order. The number is part of the key, so the shuffle sorts them and the
//! reducer holds none in memory.

use anyhow::Context;

use crate::{Emitter, Job, Output, Plan, Result, Settings, Values};

#[derive(Clone)]
pub struct SecondarySort;

impl Job for SecondarySort {
    type Key = (String, i64);
    type Value = i64;

    fn plan(&self, _: &Settings) -> Result<Plan> {
        Ok(Plan::default().secondary_sort())
    }

    fn map(&mut self, _: &[u8], line: &[u8], out: &mut Emitter<Self>) -> Result<()> {
        let line = str::from_utf8(line)?;
        if line.trim().is_empty() {
            return Ok(());
        }
        let pair = line
            .split_once('\t')
            .and_then(|(name, number)| Some((name.to_owned(), number.trim().parse().ok()?)));
        let pair =
            pair.with_context(|| format!("{line:?} is not a name, a tab and a whole number"))?;
        out.emit(&pair, &pair.1)
    }

    fn reduce(
        &mut self,
        (name, _): (String, i64),
        numbers: &mut Values<Self>,
        out: &mut Output,
    ) -> Result<()> {
        out.count("Secondary sort", "Names", 1)?;
        for number in numbers {
            out.write(&name, number.to_string())?;
        }
        Ok(())
    }
}
