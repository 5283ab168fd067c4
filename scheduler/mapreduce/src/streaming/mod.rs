//! Hadoop Streaming: the map, the combiner and the reducer are commands that read and write lines.

mod command;
mod environment;
mod fields;
mod pipe;
mod unsupported;

use anyhow::{Result, bail, ensure};
use clap::Parser;

use self::fields::Fields;
use self::pipe::Pipes;
use crate::format::modulo;
use crate::settings::REDUCES;
use crate::submit::{self, Options, Program};
use crate::task::Definition;
use crate::{Plan, Settings, Text};

pub const NAME: &str = "streaming";

const MAPPER: &str = "stream.map.streamprocessor";
const COMBINER: &str = "stream.combine.streamprocessor";
const REDUCER: &str = "stream.reduce.streamprocessor";
const PARTITIONER: &str = "mapred.partitioner.class";
const COMPARATOR: &str = "mapreduce.job.output.key.comparator.class";

/// Run a Hadoop Streaming job. Long options may have one dash, as in Hadoop
#[derive(Parser)]
#[command(args_override_self = true, max_term_width = 100)]
struct Arguments {
    /// A command that reads the input's lines, and writes KEY, a tab and VALUE
    #[arg(long, value_name = "CMD", default_value = "cat")]
    mapper: String,
    /// A command that reads the mappers' lines, sorted by key; NONE for a map-only job [default: pass them on]
    #[arg(long, value_name = "CMD")]
    reducer: Option<String>,
    /// A reducer for each map's output
    #[arg(long, value_name = "CMD")]
    combiner: Option<String>,
    /// org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner
    #[arg(long, value_name = "CLASS")]
    partitioner: Option<String>,
    #[arg(long, hide = true)]
    inputformat: Option<String>,
    #[arg(long, hide = true)]
    outputformat: Option<String>,
    #[command(flatten)]
    options: Options,
}

/// Submits a streaming job. The first word is the command's own name.
pub fn submit(words: Vec<String>) -> Result<()> {
    let mut args: Arguments = submit::parse(words);
    let formats = [(args.inputformat, "TextInputFormat"), (args.outputformat, "TextOutputFormat")];
    for (format, known) in formats {
        if let Some(format) = format {
            ensure!(
                class(&format) == known,
                "{format} is not supported; streaming has only {known}"
            );
        }
    }
    let mut settings = args.options.settings(NAME);
    if args.reducer.take_if(|command| command == "NONE").is_some() {
        settings.set(REDUCES, 0);
    }
    let given = [
        (MAPPER, Some(&args.mapper)),
        (REDUCER, args.reducer.as_ref()),
        (COMBINER, args.combiner.as_ref()),
        (PARTITIONER, args.partitioner.as_ref()),
    ];
    for (name, value) in given {
        value.into_iter().for_each(|value| settings.set(name, args.options.relocate(value)));
    }
    args.options.run(settings, Program::Builtin(NAME.into()), &define)
}

pub fn define(settings: &Settings) -> Result<Definition> {
    unsupported::refuse(settings)?;
    let separator = settings.get("mapreduce.output.textoutputformat.separator").unwrap_or("\t");
    let mut plan = Plan::default().writing(Text::separated_by(separator));
    let pipes = Pipes::of(settings)?;
    if pipes.keys_are_offsets() {
        let number = |key: &[u8]| {
            str::from_utf8(key).ok().and_then(|it| it.parse::<u64>().ok()).unwrap_or(0)
        };
        // Hadoop hashes a long by its lower half.
        plan =
            plan.partitioned_by(move |key: &[u8], reducers| modulo(number(key) as i32, reducers));
        plan = plan.sorted_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    }
    match settings.get(PARTITIONER).map(class) {
        None | Some("HashPartitioner") => {}
        Some("KeyFieldBasedPartitioner") => {
            plan = plan.partitioned_by(Fields::for_partitions(settings)?)
        }
        Some(other) => {
            bail!("the partitioner {other} is not supported; there is KeyFieldBasedPartitioner")
        }
    }
    match settings.get(COMPARATOR).map(class) {
        None => {}
        Some("KeyFieldBasedComparator") => {
            let fields = Fields::for_order(settings)?;
            plan = plan.sorted_by(move |a, b| fields.compare(a, b));
        }
        Some(other) => {
            bail!("the comparator {other} is not supported; there is KeyFieldBasedComparator")
        }
    }
    Ok(Definition { plan, logic: Box::new(pipes) })
}

/// A Java class without its package, which differs between Hadoop's two APIs.
fn class(name: &str) -> &str {
    name.trim().rsplit('.').next().unwrap_or_default()
}
