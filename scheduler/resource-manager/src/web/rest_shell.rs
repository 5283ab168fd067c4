//! YARN's placeholders in a command and in variables, as a shell script.

use std::collections::BTreeMap;

use anyhow::ensure;

const MAX_EXPANDED_VARIABLES: usize = 1000;
/// Before the name of a variable that the script expands.
const UNEXPANDED: &str = "TENANTRY_UNEXPANDED_";

/// The script that runs `command`. It first expands the variables that refer to others, each after
/// those that it refers to. Their text stays in the `environment`, since anybody can read a command line.
pub fn script(command: &str, environment: &mut BTreeMap<String, String>) -> anyhow::Result<String> {
    environment.values_mut().for_each(|value| *value = expand(value));
    let mut pending: BTreeMap<_, _> =
        environment.extract_if(.., |_, value| value.contains('$')).collect();
    ensure!(
        pending.len() <= MAX_EXPANDED_VARIABLES,
        "at most {MAX_EXPANDED_VARIABLES} variables may refer to others"
    );
    let needs: BTreeMap<_, _> =
        pending.iter().map(|(name, value)| (name.clone(), references(value))).collect();
    let mut script = String::new();
    loop {
        let is_ready =
            |name: &&String| needs[*name].iter().all(|it| it == *name || !pending.contains_key(it));
        let next = pending.keys().find(is_ready).or(pending.keys().next()).cloned();
        let Some((name, value)) = next.and_then(|name| pending.remove_entry(&name)) else {
            return Ok(script + &expand(command));
        };
        script += &format!(
            "eval \"export {name}=\\\"${UNEXPANDED}{name}\\\"\"; unset {UNEXPANDED}{name}\n"
        );
        let quoted = value.replace(r#"\""#, "\"").replace('"', r#"\""#);
        environment.insert(format!("{UNEXPANDED}{name}"), quoted);
    }
}

/// The names after each `$` or `${`.
fn references(value: &str) -> Vec<String> {
    let name = |after: &str| {
        let letters = after.trim_start_matches('{').chars();
        letters.take_while(|c| c.is_ascii_alphanumeric() || *c == '_').collect()
    };
    value.split('$').skip(1).map(name).collect()
}

/// Turns YARN's placeholders into what a shell understands.
fn expand(text: &str) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("{{")
        && let Some((variable, after)) = after.split_once("}}")
    {
        expanded += &format!("{before}${{{variable}}}");
        rest = after;
    }
    (expanded + rest)
        .replace("<LOG_DIR>/std", "/dev/std")
        .replace("<LOG_DIR>", ".")
        .replace("<CPS>", ":")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_expanded_after_those_that_they_refer_to() {
        let typed =
            [("A", "{{B}}<CPS>$HOME \"q\""), ("B", "$C/b"), ("C", "c"), ("HOME", "$HOME/h")];
        let mut environment = typed.map(|(name, value)| (name.into(), value.into())).into();
        let script = script("printenv A", &mut environment).unwrap();
        let mut shell = std::process::Command::new("sh");
        let output =
            shell.args(["-c", &script]).env("HOME", "/x").envs(environment).output().unwrap();
        assert_eq!(output.stdout, b"c/b:/x/h \"q\"\n");
    }
}
