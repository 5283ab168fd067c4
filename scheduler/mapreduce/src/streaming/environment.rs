//! The variables that `mapreduce.map.env` and its like give a command.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::Settings;
use crate::protocol::Kind;
use crate::settings::CMDENV_NAMES;

static NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?:^|,)\s*([A-Za-z_][A-Za-z0-9_]*)=").expect("a pattern"));
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$(\w+)|\$\{(\w+)\}|\{\{(\w+)\}\}").expect("a pattern"));

/// A setting is a list such as `A=1,B=$A:2`, or one variable as in `mapreduce.map.env.A`.
pub fn of(settings: &Settings, kind: Kind) -> BTreeMap<String, String> {
    let setting = format!("mapreduce.{}.env", kind.name());
    let list = settings.get(&setting).or(settings.get("mapred.child.env")).unwrap_or_default();
    let listed = NAME.captures_iter(list).zip(NAME.split(list).skip(1));
    let listed = listed.map(|(name, value)| (name[1].to_owned(), value));
    let single = settings.iter().filter_map(|(name, value)| {
        Some((name.strip_prefix(&setting)?.strip_prefix('.')?.to_owned(), value))
    });
    let mut variables = BTreeMap::<String, String>::new();
    for (name, value) in listed.chain(single) {
        let value = REFERENCE.replace_all(value, |found: &Captures| {
            let name = found.iter().skip(1).flatten().next().map_or("", |name| name.as_str());
            variables.get(name).cloned().or_else(|| std::env::var(name).ok()).unwrap_or_default()
        });
        variables.insert(name, value.replace("<CPS>", ":"));
    }
    variables.retain(|name, _| settings.list(CMDENV_NAMES).all(|given| given != name));
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_may_have_commas_and_refer_to_an_earlier_variable() {
        let mut settings = Settings::default();
        settings.set("mapred.map.child.env", "A=1,2, B=${A}<CPS>x");
        settings.set("mapreduce.map.env.C", "$B,D=4");
        settings.set("mapred.child.env", "E=5");
        let pairs =
            |kind| Vec::from_iter(of(&settings, kind).into_iter().map(|(a, b)| a + "=" + &b));
        assert_eq!(pairs(Kind::Map), ["A=1,2", "B=1,2:x", "C=1,2:x,D=4"]);
        assert_eq!(pairs(Kind::Reduce), ["E=5"]);
    }
}
