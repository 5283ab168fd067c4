//! How files become records and records files, and which reducer gets which, in what order.

mod binary;
mod input;
mod lines;
mod partition;
mod text;

use std::cmp::Ordering;
use std::io::{self, Write};

use anyhow::Result;

pub use self::binary::{FixedLength, Raw};
pub use self::input::{Input, InputFile, Split};
pub(crate) use self::lines::Lines;
pub use self::partition::HashPartitioner;
pub(crate) use self::partition::{
    BOUNDARIES, DIVIDER, TotalOrder, first_of_pair, java_hash, modulo,
};
pub use self::text::Text;
use crate::Settings;

/// A key and a value.
pub type Record<'a> = (&'a [u8], &'a [u8]);

/// Records, each of which lasts until the next is asked for.
pub trait Records: Send {
    /// None at the end.
    fn next(&mut self) -> Result<Option<Record<'_>>>;
}

/// Where records go.
pub(crate) trait Sink: Send {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()>;
}

impl<F: FnMut(&[u8], &[u8]) -> Result<()> + Send> Sink for F {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self(key, value)
    }
}

/// Reads a kind of file.
pub trait InputFormat: Sync {
    /// Cuts the input into the work of each map. By default that is a block each.
    fn splits(&self, files: &[InputFile], settings: &Settings) -> Result<Vec<Split>> {
        input::by_blocks(files, settings)
    }

    /// The records of one split. Each record must be in exactly one.
    fn open(&self, input: &Input) -> Result<Box<dyn Records>>;
}

/// Writes a kind of file.
pub trait OutputFormat: Sync {
    /// Adds one record.
    fn write(&self, file: &mut dyn Write, key: &[u8], value: &[u8]) -> io::Result<()>;
}

/// Picks the reducer for a key.
pub trait Partitioner: Sync {
    /// A number below `reducers`, and always the same for one key: a repeated record may go to the
    /// same reducer without another call.
    fn partition(&self, key: &[u8], reducers: u32) -> u32;
}

type Comparator = Box<dyn Fn(&[u8], &[u8]) -> Ordering + Sync>;

/// All of a job but its functions. By default it reads and writes [`Text`], hashes its keys, and
/// sorts and groups them by their bytes.
pub struct Plan {
    pub(crate) input: Box<dyn InputFormat>,
    pub(crate) output: Box<dyn OutputFormat>,
    pub(crate) partitioner: Box<dyn Partitioner>,
    pub(crate) sort: Option<Comparator>,
    group: Option<Comparator>,
    pub(crate) needs_input: bool,
    pub(crate) needs_sample: bool,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            input: Box::new(Text::default()),
            output: Box::new(Text::default()),
            partitioner: Box::new(HashPartitioner),
            sort: None,
            group: None,
            needs_input: true,
            needs_sample: false,
        }
    }
}

impl Plan {
    /// With another input format.
    pub fn reading(self, format: impl InputFormat + 'static) -> Self {
        Self { input: Box::new(format), ..self }
    }

    /// With an input format that makes its records up, and so needs no files.
    pub fn generating(self, format: impl InputFormat + 'static) -> Self {
        Self { needs_input: false, ..self.reading(format) }
    }

    /// With another output format.
    pub fn writing(self, format: impl OutputFormat + 'static) -> Self {
        Self { output: Box::new(format), ..self }
    }

    /// With another partitioner.
    pub fn partitioned_by(self, partitioner: impl Partitioner + 'static) -> Self {
        Self { partitioner: Box::new(partitioner), needs_sample: false, ..self }
    }

    /// With another order of the encoded keys.
    pub fn sorted_by(self, compare: impl Fn(&[u8], &[u8]) -> Ordering + Sync + 'static) -> Self {
        Self { sort: Some(Box::new(compare)), ..self }
    }

    /// Has neighbouring keys that compare as equal reduced together. By default the order decides.
    pub fn grouped_by(self, compare: impl Fn(&[u8], &[u8]) -> Ordering + Sync + 'static) -> Self {
        Self { group: Some(Box::new(compare)), ..self }
    }

    /// For keys that are pairs: all with the same first half are reduced together, in the order of the second.
    pub fn secondary_sort(self) -> Self {
        self.partitioned_by(|key: &[u8], reducers| {
            HashPartitioner.partition(first_of_pair(key), reducers)
        })
        .grouped_by(|a, b| first_of_pair(a).cmp(first_of_pair(b)))
    }

    /// Gives each reducer a range of keys, so that the part files are in order too. The ranges come
    /// from a sample of the input's keys, so the map must keep those.
    pub fn totally_ordered(self, settings: &Settings) -> Result<Self> {
        Ok(Self { needs_sample: true, ..self.partitioned_by(TotalOrder::of(settings)?) })
    }

    #[inline]
    pub(crate) fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        self.sort.as_ref().map_or_else(|| a.cmp(b), |compare| compare(a, b))
    }

    pub(crate) fn is_one_group(&self, a: &[u8], b: &[u8]) -> bool {
        self.group.as_ref().map_or_else(|| self.compare(a, b), |compare| compare(a, b)).is_eq()
    }
}
