//! POSIX access control lists, as HDFS has them.
//!
//! An inode's mode has three entries of its *whole* list: the owner's, the others', and the mask, or
//! with no mask the group's. Only the rest is stored as an [`Acl`].

use std::collections::{BTreeMap, BTreeSet};

use tenantry_hdfs::wire::AclEntry;
use tenantry_hdfs::wire::acl_entry::{Class, Scope};
use tenantry_hdfs::{Exception, Kind, Result};

use crate::caller::{MAX_NAME_BYTES, User};

/// In each scope.
const MAX_ENTRIES: usize = 32;
/// Of all its names. Each file below a default ACL repeats them in the journal and the image.
const MAX_BYTES: usize = 4096;
/// The entries that every list has, and where each is in a mode.
const BASE: [(Class, u16); 3] = [(Class::User, 6), (Class::Group, 3), (Class::Other, 0)];

type Key = (Scope, Class, Option<String>);

/// The entries that a mode has no place for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Acl(BTreeMap<Key, u16>);

/// All of an inode's entries.
pub struct WholeAcl(BTreeMap<Key, u16>);

fn unnamed(scope: Scope, class: Class) -> Key {
    (scope, class, None)
}

fn invalid(why: impl std::fmt::Display) -> Exception {
    Kind::BadAcl.because(format_args!("Invalid ACL: {why}"))
}

fn key_of(entry: &AclEntry) -> Key {
    (entry.scope(), entry.class(), entry.name.clone().filter(|name| !name.is_empty()))
}

impl Acl {
    pub fn of(entries: impl Iterator<Item = AclEntry>) -> Self {
        Self(entries.map(|entry| (key_of(&entry), entry.access as u16 & 7)).collect())
    }

    pub fn entries(&self) -> impl Iterator<Item = AclEntry> {
        self.0.iter().map(|((scope, class, name), access)| AclEntry {
            class: (*class).into(),
            scope: (*scope).into(),
            access: (*access).into(),
            name: name.clone(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, scope: Scope) -> bool {
        self.0.keys().any(|key| key.0 == scope)
    }

    /// For a user who is not the owner. The first class of entries that fits decides.
    pub fn allows(&self, user: &User, group: &str, mode: u16, access: u16) -> bool {
        let is_for_user = |class, name: &Option<String>| match class {
            Class::User => name.as_ref() == Some(&user.name),
            _ => user.is_in(name.as_deref().unwrap_or(group)),
        };
        for class in [Class::User, Class::Group] {
            let fitting = self.0.iter().filter(|((scope, own, name), _)| {
                (*scope, *own) == (Scope::Access, class) && is_for_user(class, name)
            });
            if let Some(allows) = fitting.map(|(_, bits)| bits & mode >> 3 & access == access).max()
            {
                return allows;
            }
        }
        mode & access == access
    }

    /// What a new child of this directory gets, if its creator has asked for `mode`.
    pub fn inherited(&self, mode: u16, is_directory: bool) -> Option<WholeAcl> {
        let defaults = self.0.iter().filter(|(key, _)| key.0 == Scope::Default);
        let mut whole = WholeAcl(BTreeMap::new());
        for ((_, class, name), bits) in defaults {
            whole.0.insert((Scope::Access, *class, name.clone()), *bits);
            whole.0.extend(is_directory.then(|| ((Scope::Default, *class, name.clone()), *bits)));
        }
        for (key, shift) in whole.keys_of_mode() {
            *whole.0.get_mut(&key)? &= mode >> shift;
        }
        Some(whole)
    }
}

impl WholeAcl {
    pub fn of(mode: u16, acl: Option<&Acl>) -> Self {
        let mut whole = Self(acl.map(|acl| acl.0.clone()).unwrap_or_default());
        if acl.is_some_and(|acl| acl.has(Scope::Access)) {
            whole.0.insert(unnamed(Scope::Access, Class::Mask), 0);
        }
        whole.0.extend(whole.keys_of_mode().map(|(key, shift)| (key, mode >> shift & 7)));
        whole
    }

    /// The nine permission bits, and the rest.
    pub fn split(mut self) -> (u16, Acl) {
        let bits =
            self.keys_of_mode().map(|(key, shift)| self.0.remove(&key).unwrap_or(0) << shift);
        (bits.iter().sum(), Acl(self.0))
    }

    /// Adds entries, or changes those with the same names.
    pub fn modify(mut self, entries: &[AclEntry]) -> Result<Self> {
        let mut changed = BTreeSet::new();
        for entry in entries {
            if !changed.insert(key_of(entry)) {
                return Err(invalid(format_args!("it has {entry} twice")));
            }
            self.0.insert(key_of(entry), entry.access as u16 & 7);
        }
        self.complete(&changed)
    }

    /// Replaces each scope that the entries have.
    pub fn replace(mut self, entries: &[AclEntry]) -> Result<Self> {
        self.0.retain(|key, _| entries.iter().all(|entry| entry.scope() != key.0));
        self.modify(entries)
    }

    pub fn remove(mut self, entries: &[AclEntry]) -> Result<Self> {
        let changed =
            entries.iter().map(key_of).filter(|key| self.0.remove(key).is_some()).collect();
        self.complete(&changed)
    }

    pub fn without_defaults(mut self) -> Self {
        self.0.retain(|key, _| key.0 == Scope::Access);
        self
    }

    pub fn only_base(mut self) -> Self {
        self.0
            .retain(|key, _| BASE.iter().any(|(class, _)| *key == unnamed(Scope::Access, *class)));
        self
    }

    fn keys_of_mode(&self) -> [(Key, u16); 3] {
        let has_mask = self.0.contains_key(&unnamed(Scope::Access, Class::Mask));
        BASE.map(|(class, shift)| {
            let class = if class == Class::Group && has_mask { Class::Mask } else { class };
            (unnamed(Scope::Access, class), shift)
        })
    }

    fn within(&self, scope: Scope) -> impl Iterator<Item = (&Key, &u16)> {
        self.0.iter().filter(move |(key, _)| key.0 == scope)
    }

    /// Adds what the `changed` entries imply, and checks the result.
    fn complete(mut self, changed: &BTreeSet<Key>) -> Result<Self> {
        let has_defaults = self.within(Scope::Default).any(|(key, _)| key.1 != Class::Mask);
        for (class, _) in BASE {
            let own = self.0.get(&unnamed(Scope::Access, class)).copied();
            let own =
                own.ok_or_else(|| invalid("the user, group and other entries are required"))?;
            if has_defaults {
                self.0.entry(unnamed(Scope::Default, class)).or_insert(own);
            }
        }
        if !has_defaults {
            self = self.without_defaults();
        }
        for scope in [Scope::Access, Scope::Default] {
            if changed.iter().any(|key| key.0 == scope) {
                self.update_mask(scope, changed.contains(&unnamed(scope, Class::Mask)))?;
            }
            if self.within(scope).count() > MAX_ENTRIES {
                return Err(invalid(format_args!("the limit is {MAX_ENTRIES} entries")));
            }
        }
        if self.0.keys().filter_map(|key| key.2.as_ref()).map(String::len).sum::<usize>()
            > MAX_BYTES
        {
            return Err(invalid(format_args!("the limit is {MAX_BYTES} bytes of names")));
        }
        let is_misnamed = |(_, class, name): &Key| {
            let max = if *class <= Class::Group { MAX_NAME_BYTES } else { 0 };
            name.as_ref().is_some_and(|name| name.len() > max)
        };
        if self.0.keys().any(is_misnamed) {
            return Err(invalid(format_args!(
                "only a user or a group has a name, of at most {MAX_NAME_BYTES} bytes"
            )));
        }
        Ok(self)
    }

    /// Unless it `is_given`, the mask allows all that the entries under it do.
    fn update_mask(&mut self, scope: Scope, is_given: bool) -> Result<()> {
        let (mask, has_names) =
            (unnamed(scope, Class::Mask), self.within(scope).any(|(key, _)| key.2.is_some()));
        let has_mask = self.0.contains_key(&mask);
        if is_given && has_names && !has_mask {
            return Err(invalid("the mask is required while there are named entries"));
        }
        if !is_given && (has_names || has_mask) {
            let masked =
                self.within(scope).filter(|(key, _)| key.1 == Class::Group || key.2.is_some());
            let all = masked.fold(0, |all, (_, bits)| all | bits);
            self.0.insert(mask, all);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Vec<AclEntry> {
        AclEntry::parse_list(text, true).unwrap()
    }

    fn user(name: &str, group: &str) -> User {
        User { name: name.into(), groups: vec![group.into()], ..User::default() }
    }

    #[test]
    fn a_named_entry_brings_a_mask_which_then_bounds_it() {
        let entries = parse("user:ann:rw-,user:bob:---,group:ops:--x");
        let (mode, acl) = WholeAcl::of(0o644, None).modify(&entries).unwrap().split();
        assert_eq!(mode, 0o674);
        assert!(acl.allows(&user("ann", ""), "staff", mode, 6));
        assert!(!acl.allows(&user("ann", ""), "staff", 0o644, 6));
        assert!(!acl.allows(&user("bob", "staff"), "staff", mode, 4));
        assert!(!acl.allows(&user("eve", "ops"), "staff", mode, 4));
        assert!(acl.allows(&user("eve", ""), "staff", mode, 4));
        assert_eq!(WholeAcl::of(mode, Some(&acl)).only_base().split(), (0o644, Acl::default()));
    }

    #[test]
    fn a_child_gets_the_defaults_within_the_mode_that_was_asked_for() {
        let (_, acl) =
            WholeAcl::of(0o750, None).modify(&parse("default:user:ann:rwx")).unwrap().split();
        let (mode, file) = acl.inherited(0o666, false).unwrap().split();
        assert_eq!((mode, file.entries().collect()), (0o660, parse("user:ann:rwx,group::r-x")));
        assert!(acl.inherited(0o777, true).unwrap().split().1.has(Scope::Default));
        assert!(file.inherited(0o777, true).is_none());
    }
}
