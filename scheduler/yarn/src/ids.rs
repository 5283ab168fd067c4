//! The names of applications and containers. All are safe as the names of files.

use std::str::FromStr;

use anyhow::{Context, ensure};
use derive_more::Display;
use serde::{Deserialize, Serialize};
use tenantry_model::Workflow;

/// As in YARN: `application_1766700000000_0001`. With `job_` in front, it is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(try_from = "String", into = "String")]
#[display("{}", self.with_prefix("application"))]
pub struct ApplicationId {
    /// When the resource manager that gave it out had started, in milliseconds.
    pub stamp: u64,
    /// Counts from 1 at each start.
    pub number: u32,
}

impl ApplicationId {
    /// Its spelling as a job.
    pub fn job(self) -> String {
        self.with_prefix("job")
    }

    /// Its two numbers, behind any word.
    pub fn with_prefix(self, prefix: &str) -> String {
        format!("{prefix}_{}_{:04}", self.stamp, self.number)
    }

    /// The workflow that it has below its tenant's.
    pub fn workflow(self, tenant: &str) -> String {
        format!("{tenant}/{}", self.job())
    }
}

/// The workflow for a user's name, which may have any characters.
pub fn tenant_for_user(user: &str) -> String {
    Workflow::sanitized(user).to_string()
}

/// Whether an application's workflow can be below `tenant`.
pub fn check_tenant(tenant: &str, id: ApplicationId) -> anyhow::Result<()> {
    let workflow = Workflow::chosen(&id.workflow(tenant))
        .with_context(|| format!("a job cannot run below the workflow {tenant:?}"))?;
    ensure!(workflow.parts().next() != Some("system"), "the workflow `system` is the store's own");
    Ok(())
}

impl FromStr for ApplicationId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let parse = || {
            let numbers = text.strip_prefix("application_").or(text.strip_prefix("job_"))?;
            let (stamp, number) = numbers.split_once('_')?;
            Some(Self { stamp: stamp.parse().ok()?, number: number.parse().ok()? })
        };
        parse().with_context(|| format!("{text:?} is not an ID like job_1766700000000_0001"))
    }
}

impl TryFrom<String> for ApplicationId {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        text.parse()
    }
}

impl From<ApplicationId> for String {
    fn from(id: ApplicationId) -> Self {
        id.to_string()
    }
}

/// What a master calls one of its containers, or a file that it shares.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(try_from = "String")]
pub struct Name(String);

impl Name {
    /// As in YARN.
    pub const SEQUENCE_BITS: u32 = 40;

    /// That of the master's own container.
    pub fn master() -> Self {
        Self("master".into())
    }

    /// Whether it is [`Self::master`].
    pub fn is_master(&self) -> bool {
        self.0 == "master"
    }

    /// For the container that YARN's protocols know by this `number`. The master's is 1. Above
    /// [`Self::SEQUENCE_BITS`], a number counts how often that master has had to register again.
    pub fn numbered(number: u64) -> Self {
        match (number >> Self::SEQUENCE_BITS, number & ((1 << Self::SEQUENCE_BITS) - 1)) {
            (0, 1) => Self::master(),
            (0, sequence) => Self(format!("{sequence:06}")),
            (epoch, sequence) => Self(format!("e{epoch:02}_{sequence:06}")),
        }
    }

    /// The reverse of [`Self::numbered`].
    pub fn number(&self) -> Option<u64> {
        let (epoch, sequence) = match self.0.strip_prefix('e') {
            _ if self.is_master() => return Some(1),
            Some(both) => both.split_once('_')?,
            None => ("0", self.0.as_str()),
        };
        let number =
            epoch.parse::<u64>().ok()? << Self::SEQUENCE_BITS | sequence.parse::<u64>().ok()?;
        (Self::numbered(number) == *self).then_some(number)
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Name {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        ensure!(
            is_plain && (1..=128).contains(&text.len()),
            "a name has 1 to 128 letters, digits and underscores"
        );
        Ok(Self(text))
    }
}

/// A container goes by its master's name for it, so no counter has to outlast a restart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[display("{}_{attempt:02}_{name}", application.with_prefix("container"))]
pub struct ContainerId {
    /// Whose it is.
    pub application: ApplicationId,
    /// Which of its masters asked for it, from 1.
    pub attempt: u32,
    /// Unique within that attempt.
    pub name: Name,
}

impl ContainerId {
    /// As Java parses it, if it has a [number](Name::number).
    pub fn in_yarn(&self) -> Option<String> {
        let name = if self.name.number()? == 1 { "000001" } else { self.name.as_str() };
        let (prefix, sequence) = match name.split_once('_') {
            Some((epoch, sequence)) => (format!("container_{epoch}"), sequence),
            None => ("container".into(), name),
        };
        Some(format!("{}_{:02}_{sequence}", self.application.with_prefix(&prefix), self.attempt))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_and_its_application_are_one() {
        let id: ApplicationId = "job_17_0002".parse().unwrap();
        assert_eq!(id.to_string(), "application_17_0002");
        assert_eq!(id.to_string().parse::<ApplicationId>().unwrap(), id);
        assert!("job_17".parse::<ApplicationId>().is_err());
    }

    #[test]
    fn a_numbered_container_has_the_id_that_yarn_would_give_it() {
        let application = ApplicationId { stamp: 17, number: 2 };
        for (number, text) in [
            (1, "container_17_0002_03_000001"),
            (5, "container_17_0002_03_000005"),
            ((4 << 40) + 1, "container_e04_17_0002_03_000001"),
        ] {
            let id = ContainerId { application, attempt: 3, name: Name::numbered(number) };
            assert_eq!((id.name.number(), id.in_yarn().unwrap().as_str()), (Some(number), text));
        }
        assert_eq!(Name::try_from("0000_0".to_owned()).unwrap().number(), None);
    }

    #[test]
    fn a_name_is_never_a_path() {
        for text in ["", "..", "a/b", "a.workflow"] {
            assert!(Name::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
