//! Checks what applications and external policies send.

use tenantry_api::v1::{DecisionRow, PushLatencyRequest, SetThrottlesRequest};
use tenantry_model::{Label, Latencies, Workflow};
use tenantry_policy::{Kind, Plan, Throttle};
use tonic::Status;

use super::{Now, PolicyRunner};
use crate::validate::{invalid, reason};

const MAX_LATENCY: f64 = 86_400.0;

pub fn latencies(request: &PushLatencyRequest) -> Result<(Workflow, Latencies), Status> {
    let workflow = Workflow::chosen(&request.workflow).map_err(|why| invalid("workflow", why))?;
    if request.seconds.is_empty()
        || !request.seconds.iter().all(|one| (0.0..=MAX_LATENCY).contains(one))
    {
        return Err(invalid("seconds", "list the time of each request, from 0 to a day"));
    }
    let mut latencies = Latencies::default();
    request.seconds.iter().for_each(|seconds| latencies.record(*seconds));
    Ok((workflow, latencies))
}

impl PolicyRunner {
    pub fn set_throttles(
        &mut self,
        request: SetThrottlesRequest,
        now: Now,
    ) -> Result<Vec<DecisionRow>, Status> {
        let host: Label = request.host.parse().map_err(|why| invalid("host", why))?;
        let governor = self.running.as_ref().map(|(governor, _)| governor);
        let Some(governor) = governor.filter(|governor| governor.rules().kind == Kind::External)
        else {
            return Err(Status::failed_precondition(
                "first apply a policy file with kind = \"external\"",
            ));
        };
        if !governor.samples().any(|sample| sample.host == host) {
            return Err(Status::not_found(format!("{host} has not reported lately")));
        }
        let mut plan = Plan::default();
        for wanted in request.throttles {
            let resource = wanted.resource.parse().map_err(|why| invalid("resource", why))?;
            let workflow =
                Workflow::chosen(&wanted.workflow).map_err(|why| invalid("workflow", why))?;
            if !(wanted.load.is_finite() && wanted.load > 0.0) {
                return Err(invalid("load", "must be more than 0"));
            }
            reason(&wanted.reason)?;
            let throttle = Throttle {
                low_priority: wanted.defers.then(Default::default),
                ..Throttle::new(wanted.load, wanted.reason)
            };
            plan.throttles.insert((resource, workflow), throttle);
        }
        let why = |(key, _): (&(Label, Workflow), _)| {
            (key.clone(), "the program has withdrawn it".into())
        };
        plan.releases = governor.throttles_on(&host).map(why).collect();
        Ok(self.govern(Some(&host), now, |governor| governor.apply(&host, plan, now.steady)))
    }
}
