//! Calls that add, move and remove names.

use tenantry_hdfs::client::not_found;
use tenantry_hdfs::wire::{
    Boolean, Concat, Create, Delete, MakeDirectories, MaybeStatus, Nothing, OpenFlag, Rename,
};
use tenantry_hdfs::{Exception, Kind, Result, bail};

use super::access::{EXECUTE, READ, WRITE, Walk};
use super::{Namesystem, limits};
use crate::caller::{Caller, User};
use crate::edits::{Add, Join, Move, Open, Remove};
use crate::inode::{InodeId, Totals};
use crate::tree::ROOT;

impl Namesystem {
    pub fn make_directories(
        &mut self,
        caller: &Caller,
        request: MakeDirectories,
    ) -> Result<Boolean> {
        self.require_serving()?;
        self.create_home(caller, &request.path)?;
        let walk = self.walk_to_new(&caller.user, &request.path)?;
        match walk.target() {
            Some(id) if self.tree[id].is_file() => {
                bail!(Kind::Exists, "Path is not a directory: {}", walk.path);
            }
            Some(_) => {}
            None => {
                self.require_adding(&caller.user, &walk)?;
                require_parent(&walk, request.with_parents)?;
                self.check_adding(&caller.user, &walk)?;
                let (mode, unmasked) =
                    (request.permission.mode, request.unmasked.map(|it| it.mode));
                let last = Add { mode, ..Add::default() };
                self.add_path(&caller.user, &walk, (mode, unmasked), (last, unmasked));
            }
        }
        Ok(Boolean { result: true })
    }

    pub fn create(&mut self, caller: &Caller, request: Create) -> Result<MaybeStatus> {
        let (user, has) = (&*caller.user, |flag| request.flags & flag as u32 != 0);
        self.require_serving()?;
        self.create_home(caller, &request.path)?;
        let mut walk = self.walk_to_new(user, &request.path)?;
        self.require_adding(user, &walk)?;
        limits::check_replication(request.replication)?;
        limits::check_block_size(request.block_size)?;
        self.check_opening(&request.client)?;
        if !request.erasure_coding().is_empty() {
            bail!(Kind::Unsupported, "erasure coding is not supported");
        }
        if !["", "HOT"].contains(&request.storage_policy()) {
            bail!(Kind::Unsupported, "storage policies are not supported");
        }
        match walk.target() {
            Some(id) if self.tree[id].directory().is_some() => {
                bail!(Kind::Exists, "{} already exists as a directory", walk.path);
            }
            Some(id) if has(OpenFlag::Overwrite) => {
                self.require(user, id, WRITE)?;
                self.check_principal(&user.name)?;
                self.commit(Remove { id, time: self.now.millis });
                walk.found.pop();
            }
            Some(id) => {
                self.require_closed(id, &request.client)?;
                bail!(Kind::Exists, "{} already exists", walk.path);
            }
            None => {
                require_parent(&walk, request.with_parents)?;
                if !has(OpenFlag::Create) {
                    return Err(not_found(walk.path));
                }
                self.check_adding(user, &walk)?;
            }
        }
        let file = Add {
            mode: request.permission.mode,
            accessed: self.now.millis,
            block_size: request.block_size,
            replication: request.replication,
            ..Add::default()
        };
        let inherited = walk.ancestor().map_or(0, |ancestor| self.tree[ancestor].mode.into());
        let id = self.add_path(
            user,
            &walk,
            (inherited, None),
            (file, request.unmasked.map(|it| it.mode)),
        );
        self.commit(Open { id, holder: request.client.clone() });
        Ok(MaybeStatus { status: Some(self.status_of(id, "")) })
    }

    pub fn delete(&mut self, caller: &Caller, request: Delete) -> Result<Boolean> {
        self.require_serving_deletions()?;
        let walk = self.walk(&caller.user, &request.path)?;
        self.require_unlink(&caller.user, &walk)?;
        let Some(id) = walk.target() else { return Ok(Boolean { result: false }) };
        self.require_delete_all(&caller.user, id)?;
        if !request.recursive && !self.tree[id].children().is_empty() {
            bail!(Kind::NotEmpty, "{} is not empty", walk.path);
        }
        if id != ROOT {
            self.commit(Remove { id, time: self.now.millis });
        }
        Ok(Boolean { result: id != ROOT })
    }

    /// Moves into a directory that exists, and answers most mistakes with a mere `false`.
    pub fn rename(&mut self, caller: &Caller, request: Rename) -> Result<Boolean> {
        self.require_serving()?;
        let from = self.walk(&caller.user, &request.from)?;
        let mut to = self.walk_to_new(&caller.user, &request.to)?;
        if let (Some(into), Some(name)) = (to.target(), from.names.last())
            && self.tree[into].directory().is_some()
        {
            self.require(&caller.user, into, EXECUTE)?;
            to.names.push(name.clone());
            to.found.extend(self.tree.child(into, name));
        }
        self.require_unlink(&caller.user, &from)?;
        self.require_adding(&caller.user, &to)?;
        let (Some(id), Some(parent)) = (from.target().filter(|id| *id != ROOT), to.parent()) else {
            return Ok(Boolean { result: false });
        };
        if to.target().is_some() || to.found.contains(&id) {
            return Ok(Boolean { result: to.target() == Some(id) });
        }
        self.relocate(&from, &to, id, parent)?;
        Ok(Boolean { result: true })
    }

    pub fn rename_strictly(&mut self, caller: &Caller, request: Rename) -> Result<Nothing> {
        let user = &*caller.user;
        self.require_serving()?;
        let (from, to) = (self.walk(user, &request.from)?, self.walk_to_new(user, &request.to)?);
        self.require_unlink(user, &from)?;
        if let Some(id) = from.target().filter(|_| request.to_trash()) {
            self.require_delete_all(user, id)?;
        }
        self.require_adding(user, &to)?;
        let id = from.existing()?;
        let refuse = |kind: Kind, why: &str| -> Exception {
            kind.because(format!("cannot rename {} to {}: {why}", from.path, to.path))
        };
        if id != ROOT && to.target() == Some(id) {
            return Err(refuse(Kind::Exists, "they are the same"));
        }
        if to.found.contains(&id) || to.names.is_empty() {
            return Err(refuse(Kind::Io, "one is the root, or the second is inside the first"));
        }
        if let Some(there) = to.target().map(|there| &self.tree[there]) {
            if there.is_file() != self.tree[id].is_file() {
                return Err(refuse(Kind::Io, "only one of them is a directory"));
            } else if !request.overwrite() {
                return Err(refuse(Kind::Exists, "it already exists"));
            } else if !there.children().is_empty() {
                return Err(refuse(Kind::Io, "that directory is not empty"));
            }
            self.require_unlink(user, &to)?;
        }
        let parent =
            to.parent().ok_or_else(|| refuse(Kind::NotFound, "its parent does not exist"))?;
        self.relocate(&from, &to, id, parent)?;
        Ok(Nothing {})
    }

    pub fn concat(&mut self, caller: &Caller, request: Concat) -> Result<Nothing> {
        let user = &*caller.user;
        self.require_serving()?;
        let id = self.file_at(user, &request.target, WRITE)?;
        let (target, mut sources) = (&self.tree[id], Vec::new());
        let (mut blocks, mut had, mut length) = (target.blocks().len(), 0, 0);
        for path in &request.sources {
            self.require_unlink(user, &self.walk(user, path)?)?;
            let source = self.file_at(user, path, READ)?;
            let (inode, totals) = (&self.tree[source], self.totals(source));
            if source == id
                || sources.contains(&source)
                || inode.parent != target.parent
                || inode.blocks().is_empty()
                || inode.block_size() > target.block_size()
                || self.leases.holder(source).is_some()
            {
                bail!(
                    Kind::BadArgument,
                    "{path} must be another closed file beside the target, not empty, with blocks no larger"
                );
            }
            sources.push(source);
            (blocks, had, length) =
                (blocks + inode.blocks().len(), had + totals.space, length + totals.length);
            self.check_blocks(blocks)?;
        }
        if sources.is_empty() {
            bail!(Kind::BadParameter, "there are no sources");
        } else if self.leases.holder(id).is_some() {
            bail!(Kind::BadArgument, "{} is being written", request.target);
        }
        self.check_space(id, (length * u64::from(target.replication())).saturating_sub(had))?;
        self.commit(Join { id, sources, time: self.now.millis });
        Ok(Nothing {})
    }

    /// Gives a tenant their home directory, if `path` is in it and it is missing.
    fn create_home(&mut self, caller: &Caller, path: &str) -> Result<()> {
        let user = &*caller.user;
        let below = path.strip_prefix("/user/").and_then(|rest| rest.split('/').next());
        let is_tenant = !user.is_super && !caller.credential.is_service_account();
        if !self.settings.create_homes || below != Some(&user.name) || !is_tenant {
            return Ok(());
        }
        let homes = self.tree.child(ROOT, "user");
        if homes.and_then(|homes| self.tree.child(homes, &user.name)).is_some() {
            return Ok(());
        }
        let superuser = User { name: self.tree[self.tree[ROOT].owner].into(), ..User::default() };
        let home = format!("/user/{}", user.name);
        for (path, owner, mode) in [("/user", &superuser, 0o755), (&home, user, 0o700)] {
            let walk = self.walk_to_new(user, path)?;
            if walk.target().is_none() {
                self.check_adding(owner, &walk)?;
                self.add_path(owner, &walk, (mode, None), (Add { mode, ..Add::default() }, None));
            }
        }
        Ok(())
    }

    fn check_adding(&self, user: &User, walk: &Walk) -> Result<()> {
        self.check_principal(&user.name)?;
        self.check_names(walk.ancestor().unwrap_or(ROOT), walk.missing())?;
        self.check_quotas(walk.found.iter().copied(), walk.missing().len() as u64, 0)
    }

    /// Adds `last` at the end of a walk. The directories on the way get `mode`, and what their owner
    /// needs to go on. Each of the two comes with any mode from before the client's umask.
    fn add_path(
        &mut self,
        user: &User,
        walk: &Walk,
        (mode, unmasked): (u32, Option<u32>),
        last: (Add, Option<u32>),
    ) -> InodeId {
        let mut parent = walk.ancestor().unwrap_or(ROOT);
        let group = self.tree[self.tree[parent].group].to_owned();
        let between = Add { mode: (mode | 0o300) & 0o777, ..Add::default() };
        let kinds =
            std::iter::repeat_n((between, unmasked), walk.missing().len() - 1).chain([last]);
        for (name, (kind, unmasked)) in walk.missing().iter().zip(kinds) {
            let unmasked = unmasked.unwrap_or(kind.mode);
            self.commit(Add {
                id: self.last_inode + 1,
                parent,
                name: name.to_string(),
                owner: user.name.clone(),
                group: group.clone(),
                mode: kind.mode & 0o1777,
                modified: self.now.millis,
                time: Some(self.now.millis),
                ..kind
            });
            parent = self.last_inode;
            self.inherit_acl(parent, unmasked);
        }
        parent
    }

    /// Moves `id` to the end of `to`, in place of anything that is there.
    fn relocate(&mut self, from: &Walk, to: &Walk, id: InodeId, parent: InodeId) -> Result<()> {
        let (name, time) = (&to.names[to.names.len() - 1], self.now.millis);
        let (moved, replaced) =
            (self.totals(id), to.target().map_or(Totals::default(), |it| self.totals(it)));
        if to.names.len() > from.names.len() {
            self.check_depth(id, to.names.len())?;
        }
        if to.target().is_none() {
            self.check_names(parent, std::slice::from_ref(name))?;
        }
        self.check_quotas(
            self.tree.ancestry(parent).filter(|above| !from.found.contains(above)),
            moved.names().saturating_sub(replaced.names()),
            moved.space.saturating_sub(replaced.space),
        )?;
        to.target().into_iter().for_each(|id| self.commit(Remove { id, time }));
        self.commit(Move { id, parent, name: name.to_string(), time });
        Ok(())
    }
}

fn require_parent(walk: &Walk, may_make_it: bool) -> Result<()> {
    let why = || Kind::NotFound.because(format!("The parent of {} does not exist", walk.path));
    (may_make_it || walk.parent().is_some()).then_some(()).ok_or_else(why)
}
