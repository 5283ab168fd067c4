//! An application as YARN's REST API spells it.

use anyhow::ensure;
use serde::Deserialize;
use serde_json::Value;
use tenantry_yarn::messages::{DEFAULT_ATTEMPTS, DEFAULT_QUEUE, File, LaunchContext, Submission};
use tenantry_yarn::store::Url;
use tenantry_yarn::{ApplicationId, Resources, launch_script};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Context {
    application_id: ApplicationId,
    application_name: Option<String>,
    application_type: Option<String>,
    application_tags: Option<Tags>,
    queue: Option<String>,
    max_app_attempts: Option<Value>,
    #[serde(default)]
    resource: Value,
    am_container_spec: Master,
    #[serde(default, rename = "unmanaged-AM")]
    unmanaged: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Master {
    commands: Commands,
    environment: Option<Entries<String>>,
    local_resources: Option<Entries<LocalResource>>,
}

#[derive(Deserialize)]
struct Tags {
    tag: Option<OneOrMany<String>>,
}

#[derive(Deserialize)]
struct Commands {
    command: OneOrMany<String>,
}

#[derive(Deserialize)]
struct Entries<T> {
    entry: Option<OneOrMany<Entry<T>>>,
}

#[derive(Deserialize)]
struct Entry<T> {
    key: String,
    value: T,
}

#[derive(Deserialize)]
struct LocalResource {
    resource: Url,
    #[serde(default, rename = "type")]
    kind: String,
}

/// YARN takes a list of one without its brackets.
#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a command is text, an entry has a key and a value, and a resource is hdfs://HOST:PORT/PATH"
)]
enum OneOrMany<T> {
    Many(Vec<T>),
    One(T),
}

impl<T> OneOrMany<T> {
    fn into_vec(self) -> Vec<T> {
        match self {
            Self::Many(all) => all,
            Self::One(only) => vec![only],
        }
    }
}

fn entries<T>(entries: Option<Entries<T>>) -> impl Iterator<Item = (String, T)> {
    let all = entries.and_then(|it| it.entry).into_iter().flat_map(OneOrMany::into_vec);
    all.map(|Entry { key, value }| (key, value))
}

/// YARN takes a number in quotes too.
fn number(name: &str, value: Option<&Value>, default: u32) -> anyhow::Result<u32> {
    let Some(value) = value else { return Ok(default) };
    let number = value.to_string().trim_matches('"').parse();
    number.map_err(|_| anyhow::anyhow!("{name} is {value}, which is not a whole number"))
}

impl Context {
    pub fn into_submission(self, user: String, tenant: String) -> anyhow::Result<Submission> {
        ensure!(
            self.unmanaged != true && self.unmanaged != "true",
            "an unmanaged master is not supported"
        );
        let Master { commands, environment, local_resources } = self.am_container_spec;
        let file = |(name, LocalResource { resource, kind })| {
            (name, File::at(resource, kind == "ARCHIVE"))
        };
        let (environment, files) =
            (entries(environment).collect(), entries(local_resources).map(file).collect());
        let mut context = LaunchContext { user, environment, files, token_file: None };
        context.check()?;
        let command = launch_script::for_rest(
            &commands.command.into_vec().join(" "),
            &mut context.environment,
        )?;
        let tags =
            self.application_tags.and_then(|it| it.tag).into_iter().flat_map(OneOrMany::into_vec);
        Ok(Submission {
            id: self.application_id,
            name: self.application_name.unwrap_or_default(),
            kind: self.application_type.unwrap_or_else(|| "YARN".into()),
            tenant,
            queue: self
                .queue
                .as_deref()
                .unwrap_or(DEFAULT_QUEUE)
                .trim_start_matches("root.")
                .into(),
            max_attempts: number(
                "max-app-attempts",
                self.max_app_attempts.as_ref(),
                DEFAULT_ATTEMPTS,
            )?,
            command,
            resources: Resources {
                cores: number("vCores", self.resource.get("vCores"), 1)?,
                memory_bytes: u64::from(number("memory", self.resource.get("memory"), 1024)?) << 20,
            },
            context,
            scratch: None,
            tags: tags.map(|tag| tag.to_lowercase()).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_expanded_and_lone_entries_need_no_brackets() {
        let context: Context = serde_json::from_value(serde_json::json!({
            "application-id": "application_1_0001", "resource": {"memory": "64"},
            "am-container-spec": {
                "commands": {"command": "{{HOME}}/run 1><LOG_DIR>/stdout"},
                "environment": {"entry": {"key": "A", "value": "b"}},
            },
        }))
        .unwrap();
        let submission = context.into_submission("ann".into(), "ann".into()).unwrap();
        assert_eq!(submission.command[2], "${HOME}/run 1>/dev/stdout");
        assert_eq!(submission.context.environment["A"], "b");
        assert_eq!(submission.resources, Resources { cores: 1, memory_bytes: 64 << 20 });
    }
}
