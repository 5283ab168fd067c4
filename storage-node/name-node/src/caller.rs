//! Who a call is from, and whom it is charged to.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::unistd;
use parking_lot::Mutex;
use tenantry_access::local::SUPERGROUP;
use tenantry_access::{Ownership, Right};
use tenantry_hdfs::{Kind, Result, bail, client_workflow, ensure};
use tenantry_meter::Workflow;

pub const MAX_NAME_BYTES: usize = 255;

const CONTEXT_KEY: &str = "tenantry.workflow=";
const REMEMBER_FOR: Duration = Duration::from_secs(300);
const MAX_REMEMBERED: usize = 16_384;

#[derive(Default)]
pub struct User {
    pub name: String,
    pub groups: Vec<String>,
    /// Whether it is the name node's own user, or in the supergroup.
    pub is_super: bool,
    pub workflow: Workflow,
}

#[derive(Clone)]
pub struct Caller {
    pub user: Arc<User>,
    pub ip: IpAddr,
    pub credential: tenantry_access::Caller,
}

impl Caller {
    /// Running the store takes the operator's role, or in plaintext a superuser's name. It is logged.
    pub fn require_operator(&self, action: &str) -> Result<()> {
        match self.credential.name() {
            Some(_) => self.credential.require(Right::Operate)?,
            None => self.user.require_super(action)?,
        }
        self.credential.audit(format_args!("{action}, as {}", self.user.name));
        Ok(())
    }
}

impl User {
    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own == group)
    }

    pub fn require_super(&self, action: &str) -> Result<()> {
        ensure!(self.is_super, Kind::Denied, "{} is no superuser, and may not {action}", self.name);
        Ok(())
    }
}

/// Users by name. Their groups are those that this host gives them.
pub struct Users {
    superuser: String,
    ownership: Ownership,
    remembered: Mutex<HashMap<String, (Instant, Arc<User>)>>,
}

impl Users {
    pub fn new(ownership: Ownership) -> Self {
        let own = unistd::geteuid();
        let superuser = unistd::User::from_uid(own).ok().flatten();
        let superuser = superuser.map_or_else(|| own.to_string(), |user| user.name);
        Self { superuser, ownership, remembered: Mutex::default() }
    }

    pub fn superuser(&self) -> &str {
        &self.superuser
    }

    pub fn workflow(&self, user: &str) -> Workflow {
        client_workflow(self.ownership.default_workflow(user))
    }

    /// A caller context may name one of the caller's workflows, anywhere in its text and up to the
    /// next space. Those that Spark and MapReduce set by themselves name a job.
    pub fn workflow_in(&self, caller: &Caller, context: &str) -> Result<Option<Workflow>> {
        let named =
            context.split_once(CONTEXT_KEY).and_then(|(_, rest)| rest.split_whitespace().next());
        let Some(named) = named.map(client_workflow) else {
            let own = caller.user.workflow.name().unwrap_or_default();
            return Ok(job_in(context).and_then(|job| Workflow::new(&format!("{own}/{job}")).ok()));
        };
        let [own, name] = [&caller.user.workflow, &named].map(|it| it.name().unwrap_or_default());
        self.ownership.check_workflow(&caller.credential, own, name)?;
        Ok(Some(named))
    }

    pub async fn find(&self, name: &str) -> Result<Arc<User>> {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            bail!(Kind::Denied, "a user's name has 1 to {MAX_NAME_BYTES} bytes");
        }
        let remembered = self.remembered.lock().get(name).cloned();
        if let Some((_, user)) = remembered.filter(|(since, _)| since.elapsed() < REMEMBER_FOR) {
            return Ok(user);
        }
        let asked = name.to_owned();
        let groups = tokio::task::spawn_blocking(move || groups_of(&asked)).await;
        let groups = groups.ok().flatten().unwrap_or_default();
        let user = Arc::new(User {
            is_super: name == self.superuser || groups.iter().any(|group| group == SUPERGROUP),
            workflow: self.workflow(name),
            name: name.into(),
            groups,
        });
        let mut remembered = self.remembered.lock();
        if remembered.len() >= MAX_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(name.into(), (Instant::now(), user.clone()));
        Ok(user)
    }
}

/// As in `SPARK_TASK_application_17_0002_JId_0`, `mr_attempt_17_0002_m_000001_0` and
/// `mr_appmaster_appattempt_17_0002_000001`.
fn job_in(context: &str) -> Option<String> {
    let (_, rest) = context.split_once("application_").or(context.split_once("attempt_"))?;
    let mut numbers = rest.split('_');
    let (stamp, number): (u64, u32) =
        (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?);
    Some(format!("job_{stamp}_{number:04}"))
}

fn groups_of(name: &str) -> Option<Vec<String>> {
    let ids = tenantry_access::local::group_ids(&unistd::User::from_name(name).ok()??)?;
    Some(ids.into_iter().filter_map(|id| Some(unistd::Group::from_gid(id).ok()??.name)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_workflow_is_the_context_or_else_the_rule_or_else_the_user() {
        let rules = [("spark".into(), "etl".into())].into();
        let users = Users::new(Ownership { rules, ..Ownership::default() });
        let named = async |user, context: Option<&str>| {
            let (user, credential) =
                (users.find(user).await.unwrap(), tenantry_access::Caller::Admin("root".into()));
            let caller = Caller { user, ip: [127, 0, 0, 1].into(), credential };
            let named = users.workflow_in(&caller, context.unwrap_or_default()).unwrap();
            named.unwrap_or_else(|| caller.user.workflow.clone()).name().unwrap().to_owned()
        };
        assert_eq!(named("web", Some("CLI")).await, "web");
        assert_eq!(named("spark", None).await, "etl");
        assert_eq!(
            named("spark", Some("SPARK_DRIVER_tenantry.workflow=etl/7 more")).await,
            "etl/7"
        );
        for context in ["SPARK_TASK_application_17_0002_JId_0", "mr_attempt_17_0002_m_000001_0"] {
            assert_eq!(named("spark", Some(context)).await, "etl/job_17_0002");
        }
        assert_eq!(named("web", Some("mr_attempt_local17_0002_m_000001_0")).await, "web");
        assert_eq!(named("a b", None).await, "a_b");
        assert_eq!(named("web", Some("tenantry.workflow=/system/scan")).await, "_system/scan");
    }
}
