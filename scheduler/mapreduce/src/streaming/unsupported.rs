//! The settings that change a job's result in Hadoop, and are refused here.

use anyhow::{Result, ensure};

use super::class;
use crate::Settings;

/// Each with the only value that it can have. That of a class is without its package.
const FIXED: [(&str, &str); 29] = [
    ("mapred.combiner.class", ""),
    ("mapred.mapper.class", ""),
    ("mapred.output.committer.class", "FileOutputCommitter"),
    ("mapred.reducer.class", ""),
    ("mapreduce.fileoutputcommitter.marksuccessfuljobs", "true"),
    ("mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs", "false"),
    ("mapreduce.input.fileinputformat.inputdir", ""),
    ("mapreduce.input.linerecordreader.line.maxlength", "2147483647"),
    ("mapreduce.input.pathFilter.class", ""),
    ("mapreduce.job.combiner.group.comparator.class", ""),
    ("mapreduce.job.output.group.comparator.class", ""),
    ("mapreduce.job.output.key.class", "Text"),
    ("mapreduce.job.output.value.class", "Text"),
    ("mapreduce.job.working.dir", ""),
    ("mapreduce.map.failures.maxpercent", "0"),
    ("mapreduce.map.output.key.class", "Text"),
    ("mapreduce.map.output.value.class", "Text"),
    ("mapreduce.map.skip.maxrecords", "0"),
    ("mapreduce.output.lazyoutputformat.outputformat", ""),
    ("mapreduce.reduce.failures.maxpercent", "0"),
    ("mapreduce.reduce.skip.maxgroups", "0"),
    ("stream.io.identifier.resolver.class", "IdentifierResolver"),
    ("stream.map.input", "text"),
    ("stream.map.input.ignoreKey", "true"),
    ("stream.map.output", "text"),
    ("stream.reduce.input", "text"),
    ("stream.reduce.output", "text"),
    ("stream.stderr.reporter.prefix", "reporter:"),
    ("textinputformat.record.delimiter", "\n"),
];

pub fn refuse(settings: &Settings) -> Result<()> {
    for (name, usual) in FIXED {
        let value =
            settings.get(name).map(|it| if name.ends_with(".class") { class(it) } else { it });
        let is_usual = value.is_none_or(|value| value.eq_ignore_ascii_case(usual));
        ensure!(is_usual, "the setting {name} is not supported");
    }
    Ok(())
}
