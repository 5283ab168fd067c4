//! Finds the names that match no workflow, and what each may have been meant to be.

use std::collections::BTreeSet;

use tenantry_api::v1::UnknownName;
use tenantry_model::Workflow;

/// Each takes a comparison with every known name.
const MAX_SUGGESTIONS: usize = 20;

/// With nothing known, as just after a start, nothing counts as unknown.
pub fn unknown_names(typed: &[Workflow], known: &[Workflow]) -> Vec<UnknownName> {
    let known: BTreeSet<&str> = known.iter().flat_map(Workflow::lineage).collect();
    let unknown = typed.iter().filter(|name| !known.is_empty() && !known.contains(name.as_str()));
    let row = |(at, name): (usize, &Workflow)| UnknownName {
        workflow: name.to_string(),
        nearest: (at < MAX_SUGGESTIONS).then(|| nearest(name.as_str(), &known)).flatten(),
    };
    unknown.collect::<BTreeSet<_>>().into_iter().enumerate().map(row).collect()
}

fn nearest(typed: &str, known: &BTreeSet<&str>) -> Option<String> {
    let typed = typed.to_lowercase();
    let most = (stem_of(&typed).len() / 3).max(1);
    let distance = |name: &str| {
        let name = name.to_lowercase();
        let forms = [&*name, stem_of(&name)].into_iter();
        let near = forms.filter(|form| form.len().abs_diff(typed.len()) <= most);
        near.map(|form| strsim::osa_distance(&typed, form)).min().filter(|edits| *edits <= most)
    };
    let candidates = known.iter().filter_map(|name| Some((distance(name)?, name.len(), *name)));
    candidates.min().map(|(.., name)| name.to_owned())
}

/// What people call `nginx.service` or `docker:nginx`.
fn stem_of(name: &str) -> &str {
    let last = name.rsplit([':', '/']).next().unwrap_or(name);
    last.rsplit_once('.').map_or(last, |(stem, _)| stem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_typo_or_a_short_form_gets_a_suggestion_and_an_unrelated_name_gets_none() {
        let known = ["nginx.service", "docker:web", "etl/nightly/1"].map(Workflow::sanitized);
        for (typed, nearest) in [
            ("ngnix", Some("nginx.service")),
            ("ngnix.service", Some("nginx.service")),
            ("Web", Some("docker:web")),
            ("etl/nightyl", Some("etl/nightly")),
            ("redis.service", None),
        ] {
            let found = unknown_names(&[Workflow::sanitized(typed)], &known);
            assert_eq!(found[0].nearest.as_deref(), nearest, "{typed}");
        }
        assert!(unknown_names(&["etl".parse().unwrap()], &known).is_empty());
    }
}
