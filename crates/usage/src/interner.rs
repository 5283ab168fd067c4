//! Interned names. The same few come in every report, and most of a row's cost would go into
//! checking them, and into allocating and freeing their copies.

use std::borrow::Borrow;
use std::hash::Hash;
use std::str::FromStr;

use foldhash::HashSet;

/// Past this many, all are forgotten, and those in use come back.
const MAX_NAMES: usize = 100_000;

/// Keeps one copy of each name.
pub struct Interner<T>(HashSet<T>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(HashSet::default())
    }
}

impl<T> Interner<T> {
    /// The names, in no order.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }
}

impl<T: FromStr + Borrow<str> + Clone + Eq + Hash> Interner<T> {
    /// Checks a name, unless it is known.
    pub fn parse(&mut self, text: &str) -> Result<T, T::Err> {
        if let Some(name) = self.0.get(text) {
            return Ok(name.clone());
        }
        let name: T = text.parse()?;
        if self.0.len() == MAX_NAMES {
            self.0.clear();
        }
        self.0.insert(name.clone());
        Ok(name)
    }
}

#[cfg(test)]
mod tests {
    use tenantry_model::Workflow;

    use super::*;

    #[test]
    fn a_name_is_checked_and_then_shared_until_there_are_too_many() {
        let mut interner = Interner::<Workflow>::default();
        let [first, second] = ["etl"; 2].map(|text| interner.parse(text).unwrap());
        assert_eq!(first.as_str().as_ptr(), second.as_str().as_ptr());
        assert!(interner.parse("a b").is_err());
        (0..MAX_NAMES).for_each(|job| _ = interner.parse(&job.to_string()));
        assert_eq!(interner.0.len(), 1);
    }
}
