//! The workload that a pod belongs to, read from the suffixes that Kubernetes gives to pods' names.

use std::ops::RangeInclusive;

/// What Kubernetes draws its random suffixes from. With no vowels, they are seldom words.
const RANDOM: &str = "bcdfghjklmnpqrstvwxz2456789";
const POD_SUFFIX: RangeInclusive<usize> = 5..=5;
/// A 32-bit hash of a Deployment's template, with a letter for each decimal digit.
const TEMPLATE_HASH: RangeInclusive<usize> = 6..=10;
/// The minute for which a CronJob's job was due, counted from 1970.
const SCHEDULED_MINUTE: RangeInclusive<usize> = 8..=8;
const DIGITS: &str = "0123456789";

/// The Deployment, CronJob, DaemonSet, Job or StatefulSet that a pod is named after, if any.
pub fn of(pod: &str) -> Option<&str> {
    let Some(owner) = without(pod, RANDOM, POD_SUFFIX) else {
        return without(pod, DIGITS, 1..=5);
    };
    without(owner, RANDOM, TEMPLATE_HASH)
        .or_else(|| without(owner, DIGITS, SCHEDULED_MINUTE))
        .or(Some(owner))
}

fn without<'a>(name: &'a str, alphabet: &str, length: RangeInclusive<usize>) -> Option<&'a str> {
    let (stem, suffix) = name.rsplit_once('-')?;
    let fits = length.contains(&suffix.len()) && suffix.chars().all(|c| alphabet.contains(c));
    fits.then_some(stem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_workload_is_found_and_a_plain_name_is_left_alone() {
        for (pod, workload) in [
            ("cart-api-7d9f8b6c54-x2k9z", Some("cart-api")),
            ("report-29140560-q7wlp", Some("report")),
            ("kube-proxy-8vx4n", Some("kube-proxy")),
            ("redis-leader-fj2mq", Some("redis-leader")),
            ("postgres-15-0", Some("postgres-15")),
            ("debug-shell", None),
            ("web", None),
        ] {
            assert_eq!(of(pod), workload, "{pod}");
        }
    }
}
