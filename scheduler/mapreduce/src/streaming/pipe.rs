//! Feeding a command records as lines, and reading its lines as records.

use std::collections::VecDeque;
use std::io::{self, BufReader, BufWriter, ErrorKind, Write};
use std::process::{ChildStderr, ChildStdin, ChildStdout, Stdio};

use anyhow::{Context as _, Result, ensure};

use super::{COMBINER, MAPPER, REDUCER, command};
use crate::format::{Lines, Sink};
use crate::task::{Context, Stage, StageRunner, TaskCounters, join};
use crate::{Datum, Record, Records, Settings};

const BUFFER_BYTES: usize = 64 << 10;
const LAST_LINES: usize = 20;
const LAST_LINE_BYTES: usize = 200;

pub struct Pipes {
    map: Pipe,
    combine: Pipe,
    reduce: Pipe,
    fails_on_non_zero_exit: bool,
}

struct Pipe {
    /// None passes the records on.
    words: Option<Vec<String>>,
    /// Between a key and its value on the way in. A mapper gets only values.
    input_separator: Option<String>,
    /// On the way out, the key ends at the separator with this number.
    separator: String,
    key_fields: usize,
}

impl Pipes {
    pub fn of(settings: &Settings) -> Result<Self> {
        let pipe = |name: &str, side: &str| {
            let separator = |way: &str| {
                let name = format!("stream.{side}.{way}.field.separator");
                let separator = settings.get(&name).unwrap_or("\t");
                ensure!(!separator.is_empty(), "{name} is empty");
                Ok(separator.to_owned())
            };
            anyhow::Ok(Pipe {
                words: settings.get(name).map(command::parse).transpose()?.flatten(),
                input_separator: Some(separator("input")?).filter(|_| name != MAPPER),
                separator: separator("output")?,
                key_fields: settings.within(
                    &format!("stream.num.{side}.output.key.fields"),
                    1,
                    1..=1000,
                )?,
            })
        };
        Ok(Self {
            map: pipe(MAPPER, "map")?,
            combine: pipe(COMBINER, "reduce")?,
            reduce: pipe(REDUCER, "reduce")?,
            fails_on_non_zero_exit: settings.flag("stream.non.zero.exit.is.failure", true)?,
        })
    }

    /// Whether the mapper is Hadoop's `IdentityMapper`, whose key for a line is its offset.
    pub fn keys_are_offsets(&self) -> bool {
        self.map.words.is_none()
    }
}

impl StageRunner for Pipes {
    fn run(
        &self,
        stage: Stage,
        context: &Context,
        input: &mut dyn Records,
        output: &mut dyn Sink,
    ) -> Result<()> {
        let (pipe, role) = match stage {
            Stage::Map => (&self.map, "mapper"),
            Stage::Combine => (&self.combine, "combiner"),
            Stage::Reduce => (&self.reduce, "reducer"),
        };
        let Some(words) = &pipe.words else {
            while let Some((key, value)) = input.next()? {
                match stage {
                    Stage::Map => output.put(u64::decode(key)?.to_string().as_bytes(), value)?,
                    _ => output.put(key, value)?,
                }
            }
            return Ok(());
        };
        let first = input.next()?.map(|(key, value)| (key.to_vec(), value.to_vec()));
        // Hadoop begins to collect a reducer's output at its first key.
        let mut discard = |_: &[u8], _: &[u8]| anyhow::Ok(());
        let output: &mut dyn Sink =
            if first.is_none() && stage != Stage::Map { &mut discard } else { output };
        let (store, own_files) = (context.env.store(), command::output_directory(context));
        // As in Hadoop, it exists at first only for a task that writes a part.
        let writes_part =
            stage == Stage::Reduce || (stage == Stage::Map && context.config.reduces == 0);
        if writes_part {
            store.make_directory(&own_files, context.config.umask)?;
        }
        let mut command = command::prepare(words, context);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot start the {role} {} (a local program needs -files, and a script its interpreter)", words[0]))?;
        let ends = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stdin, stdout), stderr) = ends.context("the command has no pipes")?;

        let (fed, collected, tail) = std::thread::scope(|threads| {
            let feeder = threads.spawn(|| pipe.feed(first, input, stdin));
            let stderr_reader = threads.spawn(|| read_stderr(stderr, &context.counters));
            let collected = pipe.collect(stdout, output).inspect_err(|_| drop(child.kill()));
            (join(feeder), collected, join(stderr_reader))
        });
        let status = child.wait()?;
        let tail = fed.and(collected).and(tail)?;
        let is_ignored = !self.fails_on_non_zero_exit && status.code().is_some();
        let how = status
            .code()
            .map_or_else(|| format!("ended with {status}"), |code| format!("exited with {code}"));
        let tail = if tail.is_empty() { tail } else { format!(", and said:\n{tail}") };
        ensure!(status.success() || is_ignored, "the {role} `{}` {how}{tail}", words.join(" "));
        if writes_part && store.list(&own_files)?.is_empty() {
            store.delete(&own_files)?;
        }
        Ok(())
    }

    fn combines(&self) -> bool {
        self.combine.words.is_some()
    }
}

impl Pipe {
    /// A command may stop reading, as `head` does. Its exit code tells whether it meant to.
    fn feed(
        &self,
        first: Option<(Vec<u8>, Vec<u8>)>,
        input: &mut dyn Records,
        stdin: ChildStdin,
    ) -> Result<()> {
        let mut stdin = BufWriter::with_capacity(BUFFER_BYTES, stdin);
        let unless_closed = |why: io::Error| {
            if why.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(why.into()) }
        };
        let mut next = first.as_ref().map(|(key, value)| (&key[..], &value[..]));
        while let Some((key, value)) = next {
            let head = self
                .input_separator
                .iter()
                .flat_map(|input_separator| [key, input_separator.as_bytes()]);
            if let Err(why) = head.chain([value, b"\n"]).try_for_each(|part| stdin.write_all(part))
            {
                return unless_closed(why);
            }
            next = input.next()?;
        }
        stdin.flush().or_else(unless_closed)
    }

    fn collect(&self, stdout: ChildStdout, output: &mut dyn Sink) -> Result<()> {
        let mut lines = Lines::new(BufReader::with_capacity(BUFFER_BYTES, stdout));
        while let Some(line) = lines.next()? {
            let (key, value) = self.divide(line);
            output.put(key, value)?;
        }
        Ok(())
    }

    /// A line with too few separators is all key.
    fn divide<'a>(&self, line: &'a [u8]) -> Record<'a> {
        let end = match self.separator.as_bytes() {
            [byte] => memchr::memchr_iter(*byte, line).nth(self.key_fields - 1),
            bytes => memchr::memmem::find_iter(line, bytes).nth(self.key_fields - 1),
        };
        end.map_or((line, &[]), |end| (&line[..end], &line[end + self.separator.len()..]))
    }
}

/// Takes the counts and statuses out of a command's messages, logs the rest, and returns the last of those.
fn read_stderr(stderr: ChildStderr, counters: &TaskCounters) -> Result<String> {
    let (mut lines, mut last) = (Lines::new(BufReader::new(stderr)), VecDeque::new());
    while let Some(bytes) = lines.next()? {
        let line = String::from_utf8_lossy(bytes);
        if let Some((group, name, amount)) =
            line.strip_prefix("reporter:counter:").and_then(count_in)
        {
            counters.count(group, name, amount)?;
        } else if let Some(status) = line.strip_prefix("reporter:status:") {
            counters.set_status(status.trim());
        } else {
            io::stderr().write_all(&[bytes, b"\n"].concat()).ok();
            last.push_back(line[..line.floor_char_boundary(LAST_LINE_BYTES)].to_owned());
            last.drain(..last.len().saturating_sub(LAST_LINES));
        }
    }
    Ok(Vec::from(last).join("\n"))
}

fn count_in(text: &str) -> Option<(&str, &str, i64)> {
    let (group, rest) = text.trim().split_once(',')?;
    let (name, amount) = rest.split_once(',')?;
    Some((group, name, amount.trim().parse().ok()?))
}
