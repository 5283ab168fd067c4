//! Second names for workflows, such as a Compose container's own name.

use std::collections::{BTreeMap, BTreeSet};

use crate::Workflow;

/// The workflows that each top-level alias stands for. Hosts may differ on that.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Aliases(BTreeMap<Workflow, BTreeSet<Workflow>>);

impl Aliases {
    /// Leaves out the pairs that are not two names.
    pub fn parse<'a>(pairs: impl IntoIterator<Item = (&'a String, &'a String)>) -> Self {
        let name = |text: &String| Workflow::chosen(text).ok();
        let mut aliases = Self::default();
        for (alias, full) in pairs.into_iter().filter_map(|(alias, it)| name(alias).zip(name(it))) {
            aliases.0.entry(alias).or_default().insert(full);
        }
        aliases
    }

    /// Adds those of another host.
    pub fn merge(&mut self, other: &Self) {
        for (alias, meanings) in &other.0 {
            self.0.entry(alias.clone()).or_default().extend(meanings.iter().cloned());
        }
    }

    /// The aliases themselves.
    pub fn names(&self) -> impl Iterator<Item = &Workflow> {
        self.0.keys()
    }

    /// The workflows that a name stands for, if it is an alias or is below one.
    pub fn meanings(&self, name: &Workflow) -> impl Iterator<Item = Workflow> {
        let top = name.parts().next().unwrap_or_default();
        let (meanings, rest) = (self.0.get(top).into_iter().flatten(), &name.as_str()[top.len()..]);
        meanings.filter_map(move |full| format!("{full}{rest}").parse().ok())
    }

    /// The first of those, or else the name itself.
    pub fn resolve(&self, name: &Workflow) -> Workflow {
        self.meanings(name).next().unwrap_or_else(|| name.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alias_stands_for_its_children_too_and_for_no_longer_name() {
        let pair = ["docker:db", "compose:shop/db/db"].map(String::from);
        let aliases = Aliases::parse([(&pair[0], &pair[1])]);
        let resolve = |name| aliases.resolve(&Workflow::sanitized(name)).to_string();
        assert_eq!(resolve("docker:db/analytics"), "compose:shop/db/db/analytics");
        assert_eq!(resolve("docker:d"), "docker:d");
        assert_eq!(resolve("docker:db2"), "docker:db2");
    }
}
