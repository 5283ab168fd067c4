//! A task's part of the output. It gets its name only when it is whole.

use std::io::{BufWriter, IntoInnerError, Write};

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::Context;
use crate::format::Sink;

const BUFFER_BYTES: usize = 64 << 10;

/// Any attempt's whole part is as good as another's, so none has to ask which may commit.
pub fn write_part(
    context: &Context,
    produce: impl FnOnce(&mut dyn Sink) -> Result<()>,
) -> Result<()> {
    let Context { description, config, .. } = context;
    let (attempt, store) = (context.assignment.attempt, context.env.store());
    let temporary =
        description.scratch.join(&format!("drafts/{attempt}_{:08x}", fastrand::u32(..)));
    let mut file = store.create(&temporary, config.layout)?;
    let ending = if config.compresses {
        fill(GzEncoder::new(&mut file, Compression::default()), context, produce)?.finish()?;
        ".gz"
    } else {
        fill(&mut file, context, produce)?;
        ""
    };
    file.close()?;
    store.rename(
        &temporary,
        &description.parts().join(&format!("part-{:05}{ending}", attempt.task)),
        true,
    )
}

fn fill<W: Write + Send>(
    file: W,
    context: &Context,
    produce: impl FnOnce(&mut dyn Sink) -> Result<()>,
) -> Result<W> {
    let (mut file, format) =
        (BufWriter::with_capacity(BUFFER_BYTES, file), &context.definition.plan.output);
    produce(&mut |key: &[u8], value: &[u8]| Ok(format.write(&mut file, key, value)?))?;
    Ok(file.into_inner().map_err(IntoInnerError::into_error)?)
}
