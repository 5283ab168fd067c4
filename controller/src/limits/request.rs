//! Checks a request about limits or the policy, and works out the change that it asks for.

use std::collections::BTreeSet;
use std::time::SystemTime;

use tenantry_api::v1::{
    ApplyPolicyRequest, ClearLimitsRequest, RenewLimitsRequest, SetLimitsRequest,
};
use tenantry_model::{AnyPoint, Label, Limit, Rate, Scope, Source, Workflow};
use tonic::Status;

use super::PolicyFile;
use super::store::{Action, Change, LimitStore};
use crate::validate::{duration, invalid, optional, reason};

const MAX_LIMITS: usize = 10_000;

/// A request that would change the limit store.
pub enum Request {
    Set(SetLimitsRequest),
    Clear(ClearLimitsRequest),
    Renew(RenewLimitsRequest),
    ApplyPolicy(ApplyPolicyRequest),
    ClearPolicy,
}

impl Request {
    /// The change that this request makes to `store`.
    pub fn plan(
        &self,
        store: &LimitStore,
        caller: String,
        time: SystemTime,
    ) -> Result<Change, Status> {
        let mut policy = None;
        let (action, limits) = match self {
            Self::Set(req) => (Action::Set, set(req, store, time)?),
            Self::Clear(req) => (Action::Clear, clear(req, store)?),
            Self::Renew(req) => (Action::Renew, renew(req, store, time)?),
            Self::ApplyPolicy(ApplyPolicyRequest { text, shadow }) => {
                policy = Some(
                    PolicyFile::new(text.clone(), *shadow).map_err(|why| invalid("text", why))?,
                );
                (Action::ApplyPolicy, Vec::new())
            }
            Self::ClearPolicy => (Action::ClearPolicy, Vec::new()),
        };
        let note = policy
            .as_ref()
            .or(store.policy().filter(|_| action == Action::ClearPolicy))
            .map(PolicyFile::summary);
        Ok(Change { limits, policy, note, ..Change::new(action, caller, time) })
    }

    pub fn is_dry_run(&self) -> bool {
        matches!(self, Self::Set(req) if req.dry_run)
    }
}

fn set(req: &SetLimitsRequest, store: &LimitStore, now: SystemTime) -> Result<Vec<Limit>, Status> {
    let workflow = Workflow::chosen(&req.workflow).map_err(|why| invalid("workflow", why))?;
    let term = req.duration_seconds.map(|seconds| duration("duration_seconds", seconds));
    let expires = term.transpose()?.map(|term| now + term);
    req.reason.as_deref().map(reason).transpose()?;

    let source = req.run.map_or(Source::Operator, Source::Run);
    let (mut limits, mut points) = (Vec::new(), BTreeSet::new());
    for ((point, rate), id) in req.rates.iter().zip(store.last_id + 1..) {
        let point = AnyPoint::for_operator(point).map_err(|why| invalid("rates", why))?;
        // Letter case does not matter, so two keys can name one point.
        if !points.insert(point.clone()) {
            return Err(invalid("rates", format!("{point} is given twice")));
        }
        let scope = scope(req, &point)?;
        let rate = Rate::new(*rate, point.unit()).map_err(|why| invalid(point.name(), why))?;
        let limit = Limit::new(workflow.clone(), point, scope, rate);
        limits.push(Limit { id, source, expires, reason: req.reason.clone(), ..limit });
    }

    if limits.is_empty() {
        return Err(invalid("rates", r#"give at least one, such as {"cpu": 0.5}"#));
    }
    if req.device.is_some() && limits.iter().all(|limit| limit.scope.device().is_none()) {
        return Err(invalid("device", "narrows only disk limits, and none is given"));
    }
    let own = store.limits().filter(|old| old.workflow == workflow);
    let present: BTreeSet<_> = own.map(Limit::key).collect();
    let added = limits.iter().filter(|new| !present.contains(&new.key()));
    check_count(store.limits().len() + added.count()).map(|()| limits)
}

/// Refuses a change after which there would be too many limits.
pub fn check_count(limits: usize) -> Result<(), Status> {
    let too_many =
        || Status::resource_exhausted(format!("there may be {MAX_LIMITS} limits; clear some"));
    (limits <= MAX_LIMITS).then_some(()).ok_or_else(too_many)
}

fn scope(req: &SetLimitsRequest, point: &AnyPoint) -> Result<Scope, Status> {
    let host: Option<Label> = optional("host", &req.host)?;
    let device = optional("device", &req.device)?.filter(|_| point.is_disk());
    let Some(device) = device else { return Ok(host.map_or(Scope::Cluster, Scope::Host)) };
    let host = host.or(optional("device_host", &req.device_host)?);
    let host = host.ok_or_else(|| invalid("device", "say which host it is on"))?;
    Ok(Scope::Device { host, device })
}

fn clear(req: &ClearLimitsRequest, store: &LimitStore) -> Result<Vec<Limit>, Status> {
    let workflow: Option<Workflow> = optional("workflow", &req.workflow)?;
    let point: Option<AnyPoint> = optional("point", &req.point)?;
    let host: Option<Label> = optional("host", &req.host)?;
    if workflow.is_none() && req.run.is_none() && !req.all {
        return Err(invalid("workflow", "name one, or say all=true"));
    }
    let matches = |limit: &&Limit| {
        workflow.as_ref().is_none_or(|workflow| limit.workflow == *workflow)
            && point.as_ref().is_none_or(|point| limit.point == *point)
            && host.as_ref().is_none_or(|host| limit.scope.host() == Some(host))
            && req.run.is_none_or(|run| limit.source == Source::Run(run))
    };
    Ok(store.limits().filter(matches).cloned().collect())
}

fn renew(
    req: &RenewLimitsRequest,
    store: &LimitStore,
    now: SystemTime,
) -> Result<Vec<Limit>, Status> {
    let expires = Some(now + duration("duration_seconds", req.duration_seconds)?);
    let held = store.limits().filter(|limit| limit.source == Source::Run(req.run));
    Ok(held.map(|limit| Limit { expires, ..limit.clone() }).collect())
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use serde_json::{Value, from_value, json};

    use super::*;

    fn submit(store: &mut LimitStore, req: Request) -> Result<(), String> {
        let change = req.plan(store, "me".into(), UNIX_EPOCH);
        store.apply(change.map_err(|status| status.message().to_owned())?);
        Ok(())
    }

    fn set(store: &mut LimitStore, req: Value) -> Result<(), String> {
        submit(store, Request::Set(from_value(req).unwrap()))
    }

    fn listed(store: &LimitStore) -> Vec<String> {
        let line = |limit: &Limit| format!("{} {} {}", limit.point, limit.scope, limit.rate);
        store.limits().map(line).collect()
    }

    #[test]
    fn a_limit_replaces_only_its_own_kind() {
        let store = &mut LimitStore::default();
        set(store, json!({"workflow": "etl", "rates": {"cpu": 4}})).unwrap();
        set(store, json!({"workflow": "etl", "rates": {"cpu": 3}, "host": "a1"})).unwrap();
        set(store, json!({"workflow": "etl", "rates": {"cpu": 8}, "run": 1})).unwrap();
        set(store, json!({"workflow": "etl", "rates": {"cpu": 2}})).unwrap();
        assert_eq!(
            listed(store),
            ["cpu host:a1 3 cores", "cpu cluster 8 cores", "cpu cluster 2 cores"]
        );

        submit(store, Request::Clear(from_value(json!({"run": 1})).unwrap())).unwrap();
        assert_eq!(listed(store), ["cpu host:a1 3 cores", "cpu cluster 2 cores"]);
        assert_eq!(store.audit(UNIX_EPOCH).last().unwrap().action, "clear");
    }

    #[test]
    fn a_device_narrows_only_the_disk_limits() {
        let store = &mut LimitStore::default();
        let rates = json!({"cpu": 2, "disk-iops": 5});
        set(store, json!({"workflow": "w", "rates": rates, "device": "sda", "device_host": "a1"}))
            .unwrap();
        assert_eq!(listed(store), ["cpu cluster 2 cores", "disk-iops device:a1/sda 5/s"]);
    }

    #[test]
    fn one_bad_field_refuses_the_whole_request_by_name() {
        let store = &mut LimitStore::default();
        for (req, field) in [
            (json!({"workflow": "a b", "rates": {"cpu": 1}}), "workflow: "),
            (json!({"workflow": "w", "rates": {}}), "rates: "),
            (json!({"workflow": "w", "rates": {"cpu": 1, "CPU": 2}}), "rates: "),
            (json!({"workflow": "w", "rates": {"cpu": 1, "net-in": 0}}), "net-in: "),
            (json!({"workflow": "w", "rates": {"cpu": 1}, "reason": "\u{1b}[2J"}), "reason: "),
            (json!({"workflow": "w", "rates": {"cpu": 1}, "duration_seconds": 1e300}), "duration_"),
            (json!({"workflow": "w", "rates": {"disk-iops": 9}, "device": "sda"}), "device: "),
        ] {
            assert!(set(store, req).unwrap_err().starts_with(field), "{field}");
        }
        assert!(submit(store, Request::Clear(ClearLimitsRequest::default())).is_err());
        assert_eq!(*store, LimitStore::default());
    }

    #[test]
    fn a_limit_expires_unless_its_run_renews_it() {
        let store = &mut LimitStore::default();
        set(store, json!({"workflow": "w", "rates": {"cpu": 1}, "duration_seconds": 10, "run": 7}))
            .unwrap();
        let after = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
        assert_eq!(
            (store.expired(after(9)).limits.len(), store.expired(after(10)).limits.len()),
            (0, 1)
        );

        submit(store, Request::Renew(RenewLimitsRequest { run: 7, duration_seconds: 60.0 }))
            .unwrap();
        assert!(store.expired(after(59)).limits.is_empty());
        assert_eq!(store.audit(UNIX_EPOCH).len(), 1);
    }
}
