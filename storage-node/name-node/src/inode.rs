//! A file or a directory. There are millions of these, so every byte counts. A test holds the size.

use std::ops::{Add, Sub};
use std::sync::Arc;

use compact_str::CompactString;

pub type InodeId = u64;
pub type BlockId = u64;

/// The number of a user's or a group's name, of which the tree keeps one copy.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Principal([u8; 3]);

impl Principal {
    pub fn new(index: usize) -> Self {
        let [low @ .., 0] = (index as u32).to_le_bytes() else { panic!("too many principals") };
        Self(low)
    }

    pub fn index(self) -> usize {
        let [a, b, c] = self.0;
        u32::from_le_bytes([a, b, c, 0]) as usize
    }
}

#[derive(Clone)]
pub struct Inode {
    pub name: CompactString,
    pub parent: InodeId,
    pub owner: Principal,
    pub group: Principal,
    pub mode: u16,
    pub modified: u64,
    pub accessed: u64,
    pub body: Body,
}

/// Most files have one block or none, and those need no allocation.
#[derive(Clone)]
pub enum Body {
    NoBlocks(Layout),
    OneBlock(Layout, BlockId),
    Blocks(Layout, Arc<Vec<BlockId>>),
    Directory(Arc<Directory>),
}

/// A file's block size and replication, in the seven bytes beside the tag of its [`Body`].
#[derive(Clone, Copy)]
pub struct Layout {
    /// One less than it, so that 1 TiB fits.
    block_size: [u8; 5],
    replication: [u8; 2],
}

impl Layout {
    pub fn new(block_size: u64, replication: u16) -> Self {
        let [block_size @ .., 0, 0, 0] = (block_size - 1).to_le_bytes() else {
            panic!("a block of {block_size} bytes is too large")
        };
        Self { block_size, replication: replication.to_le_bytes() }
    }

    fn block_size(self) -> u64 {
        let [a, b, c, d, e] = self.block_size;
        u64::from_le_bytes([a, b, c, d, e, 0, 0, 0]) + 1
    }
}

impl Body {
    pub fn file(layout: Layout, blocks: Vec<BlockId>) -> Self {
        match blocks[..] {
            [] => Self::NoBlocks(layout),
            [only] => Self::OneBlock(layout, only),
            _ => Self::Blocks(layout, blocks.into()),
        }
    }
}

#[derive(Clone, Default)]
pub struct Directory {
    /// In the order of their names.
    pub children: Vec<InodeId>,
    /// Of all that is below it, so that neither a quota nor a summary takes a walk.
    pub contents: Totals,
    pub name_quota: Option<u64>,
    pub space_quota: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub files: u64,
    pub directories: u64,
    pub length: u64,
    /// With all replicas, and with a block that is being written counted as full.
    pub space: u64,
}

impl Totals {
    pub const FILE: Self = Self { files: 1, directories: 0, length: 0, space: 0 };
    pub const DIRECTORY: Self = Self { files: 0, directories: 1, length: 0, space: 0 };

    pub fn names(self) -> u64 {
        self.files + self.directories
    }

    fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            files: combine(self.files, other.files),
            directories: combine(self.directories, other.directories),
            length: combine(self.length, other.length),
            space: combine(self.space, other.space),
        }
    }
}

// Lengths are what clients say, so sums of them must not be able to panic.
impl Add for Totals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::wrapping_add)
    }
}

impl Sub for Totals {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::wrapping_sub)
    }
}

impl Inode {
    pub fn is_file(&self) -> bool {
        self.layout().is_some()
    }

    pub fn directory(&self) -> Option<&Directory> {
        if let Body::Directory(directory) = &self.body { Some(directory) } else { None }
    }

    pub fn blocks(&self) -> &[BlockId] {
        match &self.body {
            Body::NoBlocks(_) | Body::Directory(_) => &[],
            Body::OneBlock(_, only) => std::slice::from_ref(only),
            Body::Blocks(_, blocks) => blocks,
        }
    }

    /// A directory's is 0.
    pub fn block_size(&self) -> u64 {
        self.layout().map_or(0, Layout::block_size)
    }

    /// Likewise.
    pub fn replication(&self) -> u16 {
        self.layout().map_or(0, |layout| u16::from_le_bytes(layout.replication))
    }

    pub fn children(&self) -> &[InodeId] {
        self.directory().map_or(&[], |directory| &directory.children)
    }

    /// Of a file.
    pub fn set_replication(&mut self, replication: u16) {
        self.body = Body::file(Layout::new(self.block_size(), replication), self.take_blocks());
    }

    /// Of a file.
    pub fn change_blocks<T>(&mut self, change: impl FnOnce(&mut Vec<BlockId>) -> T) -> T {
        let (layout, mut blocks) = (self.layout().expect("a file"), self.take_blocks());
        let outcome = change(&mut blocks);
        self.body = Body::file(layout, blocks);
        outcome
    }

    fn take_blocks(&mut self) -> Vec<BlockId> {
        match &mut self.body {
            Body::Blocks(_, blocks) => std::mem::take(Arc::make_mut(blocks)),
            _ => self.blocks().into(),
        }
    }

    fn layout(&self) -> Option<Layout> {
        match self.body {
            Body::NoBlocks(layout) | Body::OneBlock(layout, _) | Body::Blocks(layout, _) => {
                Some(layout)
            }
            Body::Directory(_) => None,
        }
    }
}

#[test]
fn an_inode_stays_small_and_holds_the_largest_values() {
    assert_eq!(size_of::<Inode>(), 72);
    assert_eq!([1, 1 << 40].map(|size| Layout::new(size, 512).block_size()), [1, 1 << 40]);
    assert_eq!(Principal::new(1 << 20).index(), 1 << 20);
}
