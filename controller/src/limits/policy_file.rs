//! A policy file that has been applied. It is stored as it was typed.

use anyhow::ensure;
use tenantry_policy::Rules;

/// Some thousands of workflows. It must fit into one request, escaped.
const MAX_BYTES: usize = 128 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct PolicyFile {
    pub text: String,
    pub rules: Rules,
    pub is_shadow: bool,
}

/// Reads a policy file's text. An error names the line.
pub fn parse_policy(text: &str) -> anyhow::Result<Rules> {
    ensure!(text.len() <= MAX_BYTES, "the policy is larger than {} KiB", MAX_BYTES >> 10);
    tenantry_service::config::parse(text)
}

impl PolicyFile {
    pub fn new(text: String, is_shadow: bool) -> anyhow::Result<Self> {
        Ok(Self { rules: parse_policy(&text)?, text, is_shadow })
    }

    pub fn summary(&self) -> String {
        format!("{}{}", self.rules.kind.name(), if self.is_shadow { ", in shadow" } else { "" })
    }
}
