//! Names for work that belongs together.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A tenant, a service, a job. A slash nests: `etl/nightly` is a child of `etl`, and a parent's
/// usage and limits cover its children.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Workflow(Arc<str>);

/// Why some text is not a workflow's name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum WorkflowError {
    /// The name, or a part of it between slashes, says nothing.
    #[error(
        "a workflow's name and each part between its slashes must be more than nothing, `.` or `..`"
    )]
    EmptyPart,
    /// The name is too long or too deep.
    #[error(
        "a workflow's name may have at most {} bytes and {} levels",
        Workflow::MAX_BYTES,
        Workflow::MAX_DEPTH
    )]
    TooLong,
    /// The name has a character that would not survive a terminal, a shell or a label.
    #[error("a workflow's name may hold letters, digits and {PUNCTUATION}/ but not {0:?}")]
    Character(char),
    /// The name is that of a row which Tenantry fills itself.
    #[error("`{0}` is a row for usage that has no workflow; choose another name")]
    Reserved(Workflow),
}

const PUNCTUATION: &str = "-_.:@+=,~";

impl Workflow {
    /// The longest name.
    pub const MAX_BYTES: usize = 200;
    /// The most levels in a name.
    pub const MAX_DEPTH: usize = 8;

    /// The row for usage that came while a table was full.
    pub fn other() -> Self {
        Self("other".into())
    }

    /// The row for work that the kernel does for nobody in particular.
    pub fn unattributed() -> Self {
        Self("unattributed".into())
    }

    /// The row for all work on a host that is outside its agent's scope.
    pub fn unwatched() -> Self {
        Self("unwatched".into())
    }

    /// Parses a name that somebody wants to give or to limit, which rules out the rows above.
    pub fn chosen(name: &str) -> Result<Self, WorkflowError> {
        let workflow: Self = name.parse()?;
        if workflow.is_reserved() { Err(WorkflowError::Reserved(workflow)) } else { Ok(workflow) }
    }

    /// Makes a name of any text, such as a cgroup's path. What is not allowed turns into `_`, and
    /// what does not fit is cut off, which charges it to an ancestor or a prefix.
    pub fn sanitized(text: &str) -> Self {
        let text = &text[..text.floor_char_boundary(Self::MAX_BYTES - 1)];
        let parts = text.split('/').filter(|part| !matches!(*part, "" | "." | ".."));
        let parts =
            parts.take(Self::MAX_DEPTH).map(|part| part.replace(|c| !Self::allows_in_part(c), "_"));
        let workflow = Self(parts.collect::<Vec<_>>().join("/").into());
        if workflow.0.is_empty() || workflow.is_reserved() {
            return Self(format!("_{workflow}").into());
        }
        workflow
    }

    /// Whether a part between slashes may hold this character.
    pub fn allows_in_part(character: char) -> bool {
        character.is_alphanumeric() || PUNCTUATION.contains(character)
    }

    /// Whether it is one of the rows above, which nobody can name or limit.
    pub fn is_reserved(&self) -> bool {
        matches!(self.parts().next(), Some("other" | "unattributed" | "unwatched"))
    }

    /// The whole name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The parts between the slashes.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        self.0.split('/')
    }

    /// The names of the top-level ancestor, of each one below it, and of this workflow.
    pub fn lineage(&self) -> impl DoubleEndedIterator<Item = &str> {
        let ancestors = self.0.match_indices('/').map(|(slash, _)| &self.0[..slash]);
        ancestors.chain([self.as_str()])
    }

    /// Whether `other` is this workflow or one of its descendants.
    pub fn covers(&self, other: &Self) -> bool {
        other.0.strip_prefix(&*self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// Whether the name is that of this workflow, of an ancestor or of a descendant.
    pub fn is_related_to(&self, other: &str) -> bool {
        self.parts().zip(other.split('/')).all(|(ours, theirs)| ours == theirs)
    }

    /// The ancestor with `depth` levels, or this workflow if it has no more than that.
    pub fn truncated(&self, depth: usize) -> Self {
        match self.lineage().take(depth).last() {
            Some(name) if name.len() < self.0.len() => Self(name.into()),
            _ => self.clone(),
        }
    }

    /// The deepest workflow that covers both.
    pub fn common_ancestor(&self, other: &Self) -> Option<Self> {
        let shared = self.parts().zip(other.parts()).take_while(|(ours, theirs)| ours == theirs);
        Some(shared.count()).filter(|depth| *depth > 0).map(|depth| self.truncated(depth))
    }
}

impl FromStr for Workflow {
    type Err = WorkflowError;

    fn from_str(name: &str) -> Result<Self, WorkflowError> {
        if name.len() > Self::MAX_BYTES || name.split('/').count() > Self::MAX_DEPTH {
            return Err(WorkflowError::TooLong);
        }
        if name.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(WorkflowError::EmptyPart);
        }
        match name.chars().find(|c| *c != '/' && !Self::allows_in_part(*c)) {
            Some(character) => Err(WorkflowError::Character(character)),
            None => Ok(Self(name.into())),
        }
    }
}

impl TryFrom<String> for Workflow {
    type Error = WorkflowError;

    fn try_from(name: String) -> Result<Self, WorkflowError> {
        name.parse()
    }
}

impl Borrow<str> for Workflow {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Workflow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn named(name: &str) -> Workflow {
        name.parse().unwrap()
    }

    #[test]
    fn a_parent_covers_its_children_but_not_a_longer_name() {
        assert!(named("etl").covers(&named("etl")));
        assert!(named("etl").covers(&named("etl/a/b")));
        assert!(!named("etl").covers(&named("etl2")));
        assert!(!named("etl/a").covers(&named("etl")));
    }

    #[test]
    fn ancestors_are_found_by_whole_parts() {
        assert_eq!(named("a/b/c").lineage().collect::<Vec<_>>(), ["a", "a/b", "a/b/c"]);
        assert_eq!(named("a/b/c").truncated(2), named("a/b"));
        assert_eq!(named("a").truncated(2), named("a"));
        assert_eq!(named("a/bc").common_ancestor(&named("a/bd")), Some(named("a")));
        assert_eq!(named("ab").common_ancestor(&named("a")), None);
    }

    #[test]
    fn names_that_could_escape_a_path_or_a_terminal_are_refused() {
        for name in ["", "/a", "a/", "a/../b"] {
            assert_eq!(name.parse::<Workflow>(), Err(WorkflowError::EmptyPart), "{name}");
        }
        for character in ['\x1b', '\n', ' ', '"', '\\', '\u{202e}', '$'] {
            let name = format!("a{character}b");
            assert_eq!(name.parse::<Workflow>(), Err(WorkflowError::Character(character)));
        }
        assert_eq!("a".repeat(201).parse::<Workflow>(), Err(WorkflowError::TooLong));
    }

    #[test]
    fn reserved_names_cannot_be_chosen() {
        assert!(matches!(Workflow::chosen("other/x"), Err(WorkflowError::Reserved(_))));
        assert_eq!(Workflow::sanitized("unattributed"), named("_unattributed"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_sanitizes_to_a_name_that_could_be_chosen(text in "(.|/|other|\\.){0,300}") {
            let workflow = Workflow::sanitized(&text);
            prop_assert_eq!(Workflow::chosen(workflow.as_str()), Ok(workflow));
        }
    }
}
