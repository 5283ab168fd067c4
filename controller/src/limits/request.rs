//! Checks a request about limits or the policy, and works out the change that it asks for.

use std::time::SystemTime;

use tenantry_api::v1::{
    ApplyPolicyRequest, ClearLimitsRequest, RenewLimitsRequest, SetLimitsRequest,
};
use tenantry_model::{AnyPoint, Label, Limit, Rate, Scope, Source, Workflow};
use tonic::Status;

use super::Applied;
use super::book::{Action, Book, Change};
use crate::refusal::{duration, invalid, optional, reason};

const MAX_LIMITS: usize = 10_000;

/// A request that would change the book.
pub enum Request {
    Set(SetLimitsRequest),
    Clear(ClearLimitsRequest),
    Renew(RenewLimitsRequest),
    ApplyPolicy(ApplyPolicyRequest),
    ClearPolicy,
}

impl Request {
    /// The change that this request makes to `book`.
    pub fn plan(&self, book: &Book, caller: String, time: SystemTime) -> Result<Change, Status> {
        let mut policy = None;
        let (action, limits) = match self {
            Self::Set(request) => (Action::Set, set(request, book, time)?),
            Self::Clear(request) => (Action::Clear, clear(request, book)?),
            Self::Renew(request) => (Action::Renew, renew(request, book, time)?),
            Self::ApplyPolicy(ApplyPolicyRequest { text, shadow }) => {
                policy =
                    Some(Applied::new(text.clone(), *shadow).map_err(|why| invalid("text", why))?);
                (Action::ApplyPolicy, Vec::new())
            }
            Self::ClearPolicy => (Action::ClearPolicy, Vec::new()),
        };
        let note = policy
            .as_ref()
            .or(book.policy().filter(|_| action == Action::ClearPolicy))
            .map(Applied::summary);
        Ok(Change { limits, policy, note, ..Change::new(action, caller, time) })
    }

    pub fn is_dry_run(&self) -> bool {
        matches!(self, Self::Set(request) if request.dry_run)
    }
}

fn set(request: &SetLimitsRequest, book: &Book, now: SystemTime) -> Result<Vec<Limit>, Status> {
    let workflow = Workflow::chosen(&request.workflow).map_err(|why| invalid("workflow", why))?;
    let term = request.duration_seconds.map(|seconds| duration("duration_seconds", seconds));
    let expires = term.transpose()?.map(|term| now + term);
    request.reason.as_deref().map(reason).transpose()?;

    let mut limits = Vec::new();
    for ((point, rate), id) in request.rates.iter().zip(book.last_id + 1..) {
        let point: AnyPoint = point.parse().map_err(|why| invalid("rates", why))?;
        limits.push(Limit {
            id,
            workflow: workflow.clone(),
            scope: scope(request, &point)?,
            rate: Rate::new(*rate, point.unit()).map_err(|why| invalid(point.name(), why))?,
            point,
            source: request.run.map_or(Source::Operator, Source::Run),
            expires,
            low_priority: None,
            reason: request.reason.clone(),
        });
    }

    if limits.is_empty() {
        return Err(invalid("rates", r#"give at least one, such as {"cpu": 0.5}"#));
    }
    if request.device.is_some() && limits.iter().all(|limit| limit.scope.device().is_none()) {
        return Err(invalid("device", "narrows only disk limits, and none is given"));
    }
    let added = limits.iter().filter(|new| !book.limits().any(|old| new.replaces(old)));
    check_count(book.limits().len() + added.count()).map(|()| limits)
}

/// Refuses a change after which there would be too many limits.
pub fn check_count(limits: usize) -> Result<(), Status> {
    let too_many =
        || Status::resource_exhausted(format!("there may be {MAX_LIMITS} limits; clear some"));
    (limits <= MAX_LIMITS).then_some(()).ok_or_else(too_many)
}

fn scope(request: &SetLimitsRequest, point: &AnyPoint) -> Result<Scope, Status> {
    let host: Option<Label> = optional("host", &request.host)?;
    let device = optional("device", &request.device)?.filter(|_| point.is_disk());
    let Some(device) = device else { return Ok(host.map_or(Scope::Cluster, Scope::Host)) };
    let host = host.or(optional("device_host", &request.device_host)?);
    let host = host.ok_or_else(|| invalid("device", "say which host it is on"))?;
    Ok(Scope::Device { host, device })
}

fn clear(request: &ClearLimitsRequest, book: &Book) -> Result<Vec<Limit>, Status> {
    let workflow: Option<Workflow> = optional("workflow", &request.workflow)?;
    let point: Option<AnyPoint> = optional("point", &request.point)?;
    let host: Option<Label> = optional("host", &request.host)?;
    if workflow.is_none() && request.run.is_none() && !request.all {
        return Err(invalid("workflow", "name one, or say all=true"));
    }
    let matches = |limit: &&Limit| {
        workflow.as_ref().is_none_or(|workflow| limit.workflow == *workflow)
            && point.as_ref().is_none_or(|point| limit.point == *point)
            && host.as_ref().is_none_or(|host| limit.scope.host() == Some(host))
            && request.run.is_none_or(|run| limit.source == Source::Run(run))
    };
    Ok(book.limits().filter(matches).cloned().collect())
}

fn renew(request: &RenewLimitsRequest, book: &Book, now: SystemTime) -> Result<Vec<Limit>, Status> {
    let expires = Some(now + duration("duration_seconds", request.duration_seconds)?);
    let held = book.limits().filter(|limit| limit.source == Source::Run(request.run));
    Ok(held.map(|limit| Limit { expires, ..limit.clone() }).collect())
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use serde_json::{Value, from_value, json};

    use super::*;

    fn submit(book: &mut Book, request: Request) -> Result<(), String> {
        let change = request.plan(book, "me".into(), UNIX_EPOCH);
        book.apply(change.map_err(|status| status.message().to_owned())?);
        Ok(())
    }

    fn set(book: &mut Book, request: Value) -> Result<(), String> {
        submit(book, Request::Set(from_value(request).unwrap()))
    }

    fn listed(book: &Book) -> Vec<String> {
        let line = |limit: &Limit| format!("{} {} {}", limit.point, limit.scope, limit.rate);
        book.limits().map(line).collect()
    }

    #[test]
    fn a_limit_replaces_only_its_own_kind() {
        let book = &mut Book::default();
        set(book, json!({"workflow": "etl", "rates": {"cpu": 4}})).unwrap();
        set(book, json!({"workflow": "etl", "rates": {"cpu": 3}, "host": "a1"})).unwrap();
        set(book, json!({"workflow": "etl", "rates": {"cpu": 8}, "run": 1})).unwrap();
        set(book, json!({"workflow": "etl", "rates": {"cpu": 2}})).unwrap();
        assert_eq!(
            listed(book),
            ["cpu host:a1 3 cores", "cpu cluster 8 cores", "cpu cluster 2 cores"]
        );

        submit(book, Request::Clear(from_value(json!({"run": 1})).unwrap())).unwrap();
        assert_eq!(listed(book), ["cpu host:a1 3 cores", "cpu cluster 2 cores"]);
        assert_eq!(book.audit(UNIX_EPOCH).last().unwrap().action, "clear");
    }

    #[test]
    fn a_device_narrows_only_the_disk_limits() {
        let book = &mut Book::default();
        let rates = json!({"cpu": 2, "disk-iops": 5});
        set(book, json!({"workflow": "w", "rates": rates, "device": "sda", "device_host": "a1"}))
            .unwrap();
        assert_eq!(listed(book), ["cpu cluster 2 cores", "disk-iops device:a1/sda 5/s"]);
    }

    #[test]
    fn one_bad_field_refuses_the_whole_request_by_name() {
        let book = &mut Book::default();
        for (request, field) in [
            (json!({"workflow": "a b", "rates": {"cpu": 1}}), "workflow: "),
            (json!({"workflow": "w", "rates": {}}), "rates: "),
            (json!({"workflow": "w", "rates": {"cpu": 1, "net-in": 0}}), "net-in: "),
            (json!({"workflow": "w", "rates": {"cpu": 1}, "reason": "\u{1b}[2J"}), "reason: "),
            (json!({"workflow": "w", "rates": {"cpu": 1}, "duration_seconds": 1e300}), "duration_"),
            (json!({"workflow": "w", "rates": {"disk-iops": 9}, "device": "sda"}), "device: "),
        ] {
            assert!(set(book, request).unwrap_err().starts_with(field), "{field}");
        }
        assert!(submit(book, Request::Clear(ClearLimitsRequest::default())).is_err());
        assert_eq!(*book, Book::default());
    }

    #[test]
    fn a_limit_expires_unless_its_run_renews_it() {
        let book = &mut Book::default();
        set(book, json!({"workflow": "w", "rates": {"cpu": 1}, "duration_seconds": 10, "run": 7}))
            .unwrap();
        let after = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
        assert_eq!(
            (book.expired(after(9)).limits.len(), book.expired(after(10)).limits.len()),
            (0, 1)
        );

        submit(book, Request::Renew(RenewLimitsRequest { run: 7, duration_seconds: 60.0 }))
            .unwrap();
        assert!(book.expired(after(59)).limits.is_empty());
        assert_eq!(book.audit(UNIX_EPOCH).len(), 1);
    }
}
