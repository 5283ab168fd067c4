//! The jobs of `tenantry job example`. They use only the public API.

mod count;
mod secondary_sort;
mod tera;

use anyhow::{Result, bail};
use clap::Parser;
use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::settings::REDUCES;
use crate::submit::{self, Options, Program};
use crate::task::Definition;
use crate::{Settings, api};

const ALL: [(&str, &str); 6] = [
    ("wordcount", "Count each word"),
    ("grep", "Count each match of -D pattern=REGEX"),
    (
        "secondarysort",
        "Sort lines of NAME, a tab and a whole number by both, and list each name's numbers",
    ),
    ("teragen", "Write -D rows=N random records of 100 bytes"),
    ("terasort", "Sort such records"),
    ("teravalidate", "Fail unless they are sorted, and sum their checksums"),
];

/// Run one of the example jobs. Long options may have one dash, as in Hadoop
#[derive(Parser)]
#[command(args_override_self = true, max_term_width = 100)]
struct Arguments {
    #[arg(value_parser = PossibleValuesParser::new(ALL.map(|(name, help)| PossibleValue::new(name).help(help))))]
    name: String,
    #[command(flatten)]
    options: Options,
}

/// Submits an example. The first word is the command's own name.
pub fn submit(words: Vec<String>) -> Result<()> {
    let Arguments { name, options } = submit::parse(words);
    let mut settings = options.settings(&name);
    match name.as_str() {
        "teragen" => settings.set(REDUCES, 0),
        "teravalidate" => {
            settings.set(REDUCES, 1);
            settings.set("mapreduce.input.fileinputformat.split.minsize", u64::MAX);
        }
        _ => {}
    }
    options.run(settings, Program::Builtin(name.clone()), &|settings| define(&name, settings))
}

pub fn define(name: &str, settings: &Settings) -> Result<Definition> {
    match name {
        "wordcount" => api::define(count::Count::default(), settings),
        "grep" => api::define(count::Count::matches(settings)?, settings),
        "secondarysort" => api::define(secondary_sort::SecondarySort, settings),
        "teragen" => api::define(tera::Generate::default(), settings),
        "terasort" => api::define(tera::Sort::default(), settings),
        "teravalidate" => api::define(tera::Validate::default(), settings),
        _ => bail!("this node's Tenantry has no job called {name}"),
    }
}
