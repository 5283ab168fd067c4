//! Where `top` gets its figures: from the controller, or else from probes of its own.

use std::path::Path;

use anyhow::{Context, anyhow};
use tenantry_agent::{Config, Observer};
use tenantry_api::v1::{
    ActivityReply, ActivityRequest, LimitRow, LimitsRequest, RecordedLimit, TimelineRequest,
};
use tenantry_controller::Preview;
use tenantry_model::{Label, Unit};

use crate::cluster::{Cluster, Controller, answer};
use crate::limit::show_rate;

/// A limit in the second that is shown.
pub struct Limit {
    pub workflow: String,
    /// Its point and its rate.
    pub text: String,
}

pub enum Source<'a> {
    Controller(Controller, &'a Cluster),
    Standalone(Box<Standalone>),
}

pub struct Standalone {
    observer: Observer,
    preview: Preview,
    host: Label,
    reported_ms: u64,
}

impl<'a> Source<'a> {
    pub async fn open(cluster: &'a Cluster, scope: Option<&Path>) -> anyhow::Result<Self> {
        if scope.is_none() {
            match cluster.controller().await {
                Ok(controller) => return Ok(Self::Controller(controller, cluster)),
                // Whoever names a cluster does not want this host in its place.
                Err(error) if !cluster.controller.is_empty() || cluster.dir.is_some() => {
                    return Err(error);
                }
                Err(_) => tenantry_agent::require_root("watch this host by itself")
                    .context("no controller is running")?,
            }
        }
        let config = Config::load(None)?;
        let host = config.host()?;
        let observer = Observer::start(scope.unwrap_or("/".as_ref()), config)?;
        observer.problems().iter().for_each(|problem| say!("warning: {problem}"));
        let mut source = Self::Standalone(Box::new(Standalone {
            observer,
            preview: Preview::default(),
            host,
            reported_ms: 0,
        }));
        // This reading holds the loading of the probes, and no whole second.
        source.advance();
        Ok(source)
    }

    pub fn title(&self) -> String {
        match self {
            Self::Controller(_, cluster) if !cluster.controller.is_empty() => {
                format!("the cluster at {}", cluster.controllers())
            }
            Self::Controller(_, cluster) => {
                format!("the cluster in {}", cluster.data().path().display())
            }
            Self::Standalone(standalone) => format!("{}, with no controller", standalone.host),
        }
    }

    /// Whether its probes have to count for a second before there are rates.
    pub fn needs_warm_up(&self) -> bool {
        matches!(self, Self::Standalone(_))
    }

    /// Whether it can show past seconds.
    pub fn has_past(&self) -> bool {
        matches!(self, Self::Controller(..))
    }

    /// Moves on to the next second.
    pub fn advance(&mut self) {
        if let Self::Standalone(standalone) = self {
            let report = standalone.observer.report(standalone.reported_ms);
            standalone.preview.on_report(&standalone.host, &report);
            standalone.reported_ms = report.elapsed_ms;
        }
    }

    /// A second's rates, and the limits of that second.
    pub async fn fetch(
        &mut self,
        request: ActivityRequest,
    ) -> anyhow::Result<(ActivityReply, Vec<Limit>)> {
        let activity = self.activity(request.clone()).await?;
        let Self::Controller(controller, _) = self else { return Ok((activity, Vec::new())) };
        let ActivityRequest { workflow, at, host, .. } = request;
        let limits = if at.is_none() {
            let limits = answer(controller.list_limits(LimitsRequest {})).await?.limits;
            limits.into_iter().map(Limit::from).collect()
        } else {
            let to = activity.period.as_ref().map(|period| period.to.clone()).or(at);
            let request =
                TimelineRequest { workflow, since_seconds: Some(1.0), from: None, to, host };
            let limits = answer(controller.get_timeline(request)).await?.limits;
            limits.into_iter().map(Limit::from).collect()
        };
        Ok((activity, limits))
    }

    pub async fn activity(&mut self, request: ActivityRequest) -> anyhow::Result<ActivityReply> {
        match self {
            Self::Standalone(standalone) => {
                standalone.preview.activity(&request).map_err(|why| anyhow!("{}", why.message()))
            }
            Self::Controller(controller, cluster) => {
                match answer(controller.get_activity(request.clone())).await {
                    Err(_) if cluster.controller.len() > 1 => {
                        *controller = cluster.controller().await?;
                        answer(controller.get_activity(request)).await
                    }
                    activity => activity,
                }
            }
        }
    }
}

impl From<LimitRow> for Limit {
    fn from(limit: LimitRow) -> Self {
        let remark = if limit.enforced { "" } else { " (not enforced)" };
        let text = format!("{} {}{remark}", limit.point, show_rate(&limit, limit.rate));
        Self { workflow: limit.workflow, text }
    }
}

impl From<RecordedLimit> for Limit {
    fn from(RecordedLimit { workflow, host, point, rate, unit, .. }: RecordedLimit) -> Self {
        let rate = Unit::named(unit.as_deref()).show(rate);
        Self { workflow, text: format!("{point} {rate} on {host}") }
    }
}
