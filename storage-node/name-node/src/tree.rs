//! The directory tree. It checks nothing: the namesystem validates each change first.

use std::ops::Index;
use std::sync::Arc;

use compact_str::CompactString;
use indexmap::IndexSet;

use crate::inode::{Body, Directory, Inode, InodeId, Principal, Totals};
use crate::table::Table;

/// The number that HDFS gives its root.
pub const ROOT: InodeId = 16_385;

/// A clone shares nearly all of its memory.
#[derive(Clone, Default)]
pub struct Tree {
    inodes: Table<Inode>,
    principals: Arc<IndexSet<CompactString>>,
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
        let add = || Arc::make_mut(&mut self.principals).insert_full(name.into()).0;
        Principal::new(known.unwrap_or_else(add))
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
            Body::Directory(directory) => Arc::make_mut(directory),
            _ => panic!("inode {id} is no directory"),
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
        &self.principals[principal.index()]
    }
}
