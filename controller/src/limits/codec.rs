//! The stored form of the limit store and its changes: protobuf, in the journal's format 1.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use prost::Message;
use tenantry_model::{AnyPoint, Limit, Rate, Scope, Source};
use tenantry_usage::unix_ms;

use super::PolicyFile;
use super::store::{Change, LimitStore};
use crate::stored::{StoredChange, StoredLimit, StoredPolicy, StoredState};

pub fn encode_change(change: &Change) -> Vec<u8> {
    stored_change(change).encode_to_vec()
}

pub fn decode_change(bytes: &[u8]) -> anyhow::Result<Change> {
    change_from(StoredChange::decode(bytes)?)
}

pub fn encode_store(store: &LimitStore) -> Vec<u8> {
    let limits = store.limits().map(stored_limit).collect();
    let audit = store.audit.iter().map(stored_change).collect();
    StoredState { limits, audit, last_id: store.last_id, policy: store.policy().map(stored_policy) }
        .encode_to_vec()
}

pub fn decode_store(bytes: &[u8]) -> anyhow::Result<LimitStore> {
    let StoredState { limits, audit, last_id, policy } = StoredState::decode(bytes)?;
    let by_id = |stored: StoredLimit| Ok((stored.id, limit_from(stored)?));
    Ok(LimitStore {
        limits: limits.into_iter().map(by_id).collect::<anyhow::Result<_>>()?,
        audit: audit.into_iter().map(change_from).collect::<anyhow::Result<_>>()?,
        last_id,
        policy: policy.map(policy_from).transpose()?,
    })
}

fn time_at(unix_ms: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(unix_ms)
}

fn stored_change(change: &Change) -> StoredChange {
    StoredChange {
        unix_ms: unix_ms(change.time),
        caller: change.caller.clone(),
        action: change.action.to_string(),
        limits: change.limits.iter().map(stored_limit).collect(),
        policy: change.policy.as_ref().map(stored_policy),
        note: change.note.clone(),
        cleared: change.cleared.iter().map(stored_limit).collect(),
    }
}

fn change_from(stored: StoredChange) -> anyhow::Result<Change> {
    Ok(Change {
        time: time_at(stored.unix_ms),
        caller: stored.caller,
        action: stored.action.parse().ok().context("unknown action")?,
        limits: stored.limits.into_iter().map(limit_from).collect::<Result<_, _>>()?,
        policy: stored.policy.map(policy_from).transpose()?,
        note: stored.note,
        cleared: stored.cleared.into_iter().map(limit_from).collect::<Result<_, _>>()?,
    })
}

fn stored_policy(policy: &PolicyFile) -> StoredPolicy {
    StoredPolicy { text: policy.text.clone(), is_shadow: policy.is_shadow }
}

fn policy_from(stored: StoredPolicy) -> anyhow::Result<PolicyFile> {
    PolicyFile::new(stored.text, stored.is_shadow)
}

fn stored_limit(limit: &Limit) -> StoredLimit {
    StoredLimit {
        id: limit.id,
        workflow: limit.workflow.to_string(),
        point: limit.point.to_string(),
        host: limit.scope.host().map(ToString::to_string),
        device: limit.scope.device().map(ToString::to_string),
        rate: limit.rate.per_second(),
        run: if let Source::Run(run) = limit.source { Some(run) } else { None },
        expires_unix_ms: limit.expires.map(unix_ms),
        reason: limit.reason.clone(),
    }
}

fn limit_from(stored: StoredLimit) -> anyhow::Result<Limit> {
    let point: AnyPoint = stored.point.parse()?;
    let [host, device] = [stored.host, stored.device].map(|it| it.map(|it| it.parse()));
    Ok(Limit {
        id: stored.id,
        workflow: stored.workflow.parse()?,
        scope: Scope::new(host.transpose()?, device.transpose()?),
        rate: Rate::new(stored.rate, point.unit())?,
        point,
        source: stored.run.map_or(Source::Operator, Source::Run),
        expires: stored.expires_unix_ms.map(time_at),
        low_priority: None,
        reason: stored.reason,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::store::Action;

    /// Format 1, as it was first written. Never regenerate it: later releases must read it.
    const FORMAT_1: &[u8] = b"\x08\xe8\x07\x12\x05uid 0\x1a\x03set\x22\x2d\x08\x07\x12\x03etl\
        \x1a\x09disk-read\x22\x02a1\x2a\x03sda\x31\0\0\0\0\0\0\x30\x41\x38\x09\x40\xd0\x0f\x4a\x02hi";
    const POLICY_IN_FORMAT_1: &[u8] =
        b"\x1a\x0capply-policy\x2a\x13\x0a\x0fkind='external'\x10\x01";

    #[test]
    fn format_1_reads_whole_and_the_store_survives_a_checkpoint() {
        let change = decode_change(FORMAT_1).unwrap();
        let [limit] = &change.limits[..] else { panic!("{change:?}") };
        assert_eq!(
            (change.time, &*change.caller, change.action),
            (time_at(1000), "uid 0", Action::Set)
        );
        assert_eq!(
            format!(
                "{} {} {} {} {}",
                limit.id, limit.workflow, limit.point, limit.scope, limit.rate
            ),
            "7 etl disk-read device:a1/sda 1.0 MiB/s"
        );
        assert_eq!((limit.source, limit.expires), (Source::Run(9), Some(time_at(2000))));
        assert_eq!(encode_change(&change), FORMAT_1);

        let mut store = LimitStore::default();
        store.apply(change);
        store.apply(decode_change(POLICY_IN_FORMAT_1).unwrap());
        assert_eq!(store.policy().unwrap().summary(), "external, in shadow");
        assert_eq!(decode_store(&encode_store(&store)).unwrap(), store);
    }
}
