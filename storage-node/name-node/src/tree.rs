//! The directory tree. It checks nothing: it is told what is so.

use std::num::NonZeroU64;
use std::ops::{Add, Index, Sub};

use compact_str::CompactString;
use indexmap::IndexSet;
use smallvec::SmallVec;

use crate::table::Table;

pub type InodeId = u64;
pub type BlockId = u64;

/// The number that HDFS gives its root.
pub const ROOT: InodeId = 16_385;

/// A user's or a group's name, of which the tree keeps one copy.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Principal(u32);

/// There are millions of these, so every byte counts. A test holds the size.
pub struct Inode {
    pub name: CompactString,
    pub parent: InodeId,
    pub owner: Principal,
    pub group: Principal,
    pub mode: u16,
    pub replication: u16,
    pub modified: u64,
    pub accessed: u64,
    pub body: Body,
}

pub enum Body {
    File(File),
    Directory(Box<Directory>),
}

pub struct File {
    pub block_size: NonZeroU64,
    pub blocks: SmallVec<[BlockId; 1]>,
}

#[derive(Default)]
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
    pub fn file(&self) -> Option<&File> {
        match &self.body {
            Body::File(file) => Some(file),
            Body::Directory(_) => None,
        }
    }

    pub fn directory(&self) -> Option<&Directory> {
        match &self.body {
            Body::Directory(directory) => Some(directory),
            Body::File(_) => None,
        }
    }

    pub fn blocks(&self) -> &[BlockId] {
        self.file().map_or(&[], |file| &file.blocks)
    }

    /// A directory's is 0.
    pub fn block_size(&self) -> u64 {
        self.file().map_or(0, |file| file.block_size.get())
    }

    pub fn children(&self) -> &[InodeId] {
        self.directory().map_or(&[], |directory| &directory.children)
    }
}

#[derive(Default)]
pub struct Tree {
    inodes: Table<Inode>,
    principals: IndexSet<CompactString>,
}

impl Tree {
    pub fn size(&self) -> usize {
        self.inodes.size()
    }

    pub fn get(&self, id: InodeId) -> Option<&Inode> {
        self.inodes.get(id)
    }

    /// For all but its name, its parent and its children.
    pub fn amend(&mut self, id: InodeId) -> &mut Inode {
        &mut self.inodes[id]
    }

    pub fn principal(&mut self, name: &str) -> Principal {
        let known = self.principals.get_index_of(name);
        Principal(known.unwrap_or_else(|| self.principals.insert_full(name.into()).0) as u32)
    }

    /// How many names there would be with this one.
    pub fn principals_with(&self, name: &str) -> usize {
        self.principals.len() + usize::from(!self.principals.contains(name))
    }

    /// Where `name` is, or else would be, among a directory's children.
    pub fn search(&self, directory: InodeId, name: &[u8]) -> Result<usize, usize> {
        let children = self[directory].children();
        let compare = |child: &InodeId| self[*child].name.as_bytes().cmp(name);
        // Names often come in order, as they always do from an image.
        if children.last().is_none_or(|last| compare(last).is_lt()) {
            return Err(children.len());
        }
        children.binary_search_by(compare)
    }

    pub fn child(&self, directory: InodeId, name: &str) -> Option<InodeId> {
        self.search(directory, name.as_bytes()).ok().map(|at| self[directory].children()[at])
    }

    /// `id`, its parent, and so on to the root.
    pub fn ancestry(&self, id: InodeId) -> impl Iterator<Item = InodeId> {
        std::iter::successors(Some(id), |&id| (id != ROOT).then(|| self[id].parent))
    }

    /// `top` and all below it, each before its children and in the order of their names.
    pub fn descend(&self, top: InodeId) -> impl Iterator<Item = (InodeId, &Inode)> {
        let mut to_visit = vec![top];
        std::iter::from_fn(move || {
            let id = to_visit.pop()?;
            let inode = &self[id];
            to_visit.extend(inode.children().iter().rev());
            Some((id, inode))
        })
    }

    pub fn path(&self, id: InodeId) -> String {
        let mut names: Vec<_> = self.ancestry(id).map(|id| self[id].name.as_str()).collect();
        names.reverse();
        if id == ROOT { "/".into() } else { names.join("/") }
    }

    /// Adds an inode whose own counts are `totals`.
    pub fn insert(&mut self, id: InodeId, inode: Inode, totals: Totals) {
        self.inodes.insert(id, inode);
        if id != ROOT {
            self.attach(id, totals);
        }
    }

    /// Removes an inode and all below it, and hands each to `free`.
    pub fn remove(&mut self, id: InodeId, totals: Totals, mut free: impl FnMut(InodeId, &Inode)) {
        self.detach(id, totals);
        let mut to_remove = vec![id];
        while let Some((id, inode)) =
            to_remove.pop().and_then(|id| Some((id, self.inodes.remove(id)?)))
        {
            to_remove.extend(inode.children());
            free(id, &inode);
        }
    }

    pub fn relocate(&mut self, id: InodeId, totals: Totals, parent: InodeId, name: &str) {
        self.detach(id, totals);
        let inode = self.amend(id);
        (inode.parent, inode.name) = (parent, name.into());
        self.attach(id, totals);
    }

    /// Tells the directories above an inode that its totals have changed.
    pub fn recount(&mut self, mut id: InodeId, before: Totals, after: Totals) {
        while id != ROOT {
            id = self[id].parent;
            let directory = self.directory(id);
            directory.contents = directory.contents - before + after;
        }
    }

    pub fn directory(&mut self, id: InodeId) -> &mut Directory {
        match &mut self.amend(id).body {
            Body::Directory(directory) => directory,
            Body::File(_) => panic!("inode {id} is no directory"),
        }
    }

    pub fn file(&mut self, id: InodeId) -> &mut File {
        match &mut self.amend(id).body {
            Body::File(file) => file,
            Body::Directory(_) => panic!("inode {id} is no file"),
        }
    }

    fn attach(&mut self, id: InodeId, totals: Totals) {
        let parent = self[id].parent;
        let at = self.search(parent, self[id].name.as_bytes()).expect_err("a free name");
        self.directory(parent).children.insert(at, id);
        self.recount(id, Totals::default(), totals);
    }

    fn detach(&mut self, id: InodeId, totals: Totals) {
        let parent = self[id].parent;
        let at = self.search(parent, self[id].name.as_bytes()).expect("a child of its parent");
        self.directory(parent).children.remove(at);
        self.recount(id, totals, Totals::default());
    }
}

impl Index<InodeId> for Tree {
    type Output = Inode;

    fn index(&self, id: InodeId) -> &Inode {
        &self.inodes[id]
    }
}

impl Index<Principal> for Tree {
    type Output = str;

    fn index(&self, principal: Principal) -> &str {
        &self.principals[principal.0 as usize]
    }
}

#[test]
fn an_inode_stays_small() {
    assert_eq!(size_of::<Inode>(), 96);
}
