//! YARN's placeholders in a command and in variables, as a shell script.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;

const MAX_EXPANDED_VARIABLES: usize = 1000;
/// Before the name of a variable that the script expands.
const UNEXPANDED: &str = "TENANTRY_UNEXPANDED_";

/// What Hadoop's own code needs since Java 17. The first lets Java 8 skip the others.
const ADD_OPENS: &str = "-XX:+IgnoreUnrecognizedVMOptions \
    --add-opens=java.base/java.lang=ALL-UNNAMED \
    --add-exports=java.base/sun.net.dns=ALL-UNNAMED \
    --add-exports=java.base/sun.net.util=ALL-UNNAMED";

/// What runs a `command` that came by the REST API. Its container has no log folder.
pub fn for_rest(
    command: &str,
    environment: &mut BTreeMap<String, String>,
) -> anyhow::Result<Vec<String>> {
    let expand = |text: &str| expand(&text.replace("<LOG_DIR>/std", "/dev/std"), ".");
    let script = exports(environment, expand)? + &expand(command);
    Ok(vec!["/bin/sh".into(), "-c".into(), script])
}

/// What runs a `command` that came by YARN's RPC. As in YARN, it is in double quotes before bash
/// parses it, and masters escape their arguments for that.
pub fn for_rpc(
    command: &str,
    environment: &mut BTreeMap<String, String>,
) -> anyhow::Result<Vec<String>> {
    let expand = |text: &str| expand(text, "${LOG_DIRS}");
    let (exports, command) = (exports(environment, expand)?, expand(command));
    let script = format!("{exports}export JVM_PID=$$\nexec /bin/bash -c \"{command}\"");
    Ok(vec!["/bin/bash".into(), "-c".into(), script])
}

/// The lines that expand the variables which refer to others, each after those that it refers to.
/// Their text stays in the `environment`, since anybody can read a command line.
fn exports(
    environment: &mut BTreeMap<String, String>,
    expand: impl Fn(&str) -> String,
) -> anyhow::Result<String> {
    environment.values_mut().for_each(|value| *value = expand(value));
    let mut pending: BTreeMap<_, _> =
        environment.extract_if(.., |_, value| value.contains('$')).collect();
    ensure!(
        pending.len() <= MAX_EXPANDED_VARIABLES,
        "at most {MAX_EXPANDED_VARIABLES} variables may refer to others"
    );
    let needs_of = |(name, value): (&String, &String)| {
        let others = references(value).filter(|it| it != name && pending.contains_key(*it));
        (name.clone(), others.map(String::from).collect())
    };
    let mut needs: BTreeMap<_, BTreeSet<_>> = pending.iter().map(needs_of).collect();
    let mut script = String::new();
    loop {
        let ready = pending.keys().find(|name| needs[*name].is_empty());
        let next = ready.or(pending.keys().next()).cloned();
        let Some((name, value)) = next.and_then(|name| pending.remove_entry(&name)) else {
            return Ok(script);
        };
        needs.values_mut().for_each(|others| _ = others.remove(&name));
        script += &format!(
            "eval \"export {name}=\\\"${UNEXPANDED}{name}\\\"\"; unset {UNEXPANDED}{name}\n"
        );
        let quoted = value.replace(r#"\""#, "\"").replace('"', r#"\""#);
        environment.insert(format!("{UNEXPANDED}{name}"), quoted);
    }
}

/// The names after each `$` or `${`.
fn references(value: &str) -> impl Iterator<Item = &str> {
    let ends_name = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    value
        .split('$')
        .skip(1)
        .filter_map(move |it| it.trim_start_matches('{').split(ends_name).next())
}

/// Turns YARN's placeholders into what a shell understands.
fn expand(text: &str, log_dir: &str) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("{{")
        && let Some((variable, after)) = after.split_once("}}")
    {
        expanded += &format!("{before}${{{variable}}}");
        rest = after;
    }
    (expanded + rest)
        .replace("<LOG_DIR>", log_dir)
        .replace("<ADD_OPENS>", ADD_OPENS)
        .replace("<CPS>", ":")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output(words: Vec<String>, environment: BTreeMap<String, String>) -> String {
        let mut shell = std::process::Command::new(&words[0]);
        shell.args(&words[1..]).envs([("HOME", "/x"), ("LOG_DIRS", "/l")]).envs(environment);
        String::from_utf8(shell.output().unwrap().stdout).unwrap()
    }

    #[test]
    fn variables_are_expanded_after_those_that_they_refer_to() {
        let typed =
            [("A", "{{B}}<CPS>$HOME \"q\""), ("B", "$C/b"), ("C", "c"), ("HOME", "$HOME/h")];
        let mut environment = typed.map(|(name, value)| (name.into(), value.into())).into();
        let words = for_rest("printenv A", &mut environment).unwrap();
        assert_eq!(output(words, environment), "c/b:/x/h \"q\"\n");
    }

    #[test]
    fn a_command_by_rpc_is_unquoted_twice_as_spark_expects() {
        let mut environment = BTreeMap::new();
        let command = r#"printf %s, '-Xlog:<LOG_DIR>/gc' '\$a \"b\"' {{HOME}}"#;
        let words = for_rpc(command, &mut environment).unwrap();
        assert_eq!(output(words, environment), r#"-Xlog:/l/gc,$a "b",/x,"#);
    }
}
