//! The servers whose backends the probes may stop. Each needs an undo record first, and proof that
//! the agent can continue them.

use std::path::Path;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use tenantry_probes::{Identity, Pausing};

use crate::host::cgroupfs::Pid;
use crate::host::postgresql;
use crate::observe::Observer;
use crate::tree::CgroupId;
use crate::undo::{Entry, Journal, Record, StoppedBackends};

/// By then, the backends of a server that has no limit any more have all been continued.
const KEEP_RECORD_FOR: Duration = Duration::from_secs(1);

struct Server {
    /// Its record, or why nothing may be stopped.
    entry: Result<Entry, String>,
    holdoff_count: Option<u64>,
    /// The process that that was read from. Another version may come after it.
    postmaster: Option<Pid>,
    needed_at: Instant,
}

#[derive(Default)]
pub struct PausableServers(HashMap<CgroupId, Server>);

impl PausableServers {
    pub fn permission(&self, server: CgroupId) -> Option<Pausing> {
        let server = self.0.get(&server)?;
        server.entry.is_ok().then_some(Pausing { holdoff_count: server.holdoff_count })
    }

    pub fn failure(&self, server: CgroupId) -> Option<String> {
        self.0.get(&server)?.entry.clone().err()
    }

    /// Takes the servers that have a limited tenant.
    pub fn follow(
        &mut self,
        mut limited: HashSet<CgroupId>,
        Observer { tenants, tree, .. }: &Observer,
        journal: &Journal,
        now: Instant,
    ) -> anyhow::Result<()> {
        for (id, server) in &mut self.0 {
            if limited.remove(id) {
                server.needed_at = now;
                tree.get(*id).inspect(|cgroup| server.follow_program(&tree.dir(cgroup)));
            }
        }
        let is_over = |server: &Server| now > server.needed_at + KEEP_RECORD_FOR;
        let has_titles = tenants.all().filter(|(_, known)| {
            matches!(known.tenant.identity, Identity::Session(_) | Identity::Process(_))
        });
        let new: HashSet<_> = has_titles
            .map(|(_, known)| known.tenant.server)
            .filter(|id| limited.contains(id))
            .collect();
        if new.is_empty() && !self.0.values().any(is_over) {
            return Ok(());
        }
        let Some(lock) = journal.try_lock()? else { return Ok(()) };
        let ended = self.0.extract_if(|_, server| is_over(server));
        ended.filter_map(|(_, server)| server.entry.ok()).for_each(|entry| {
            lock.undo(entry).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        });
        for cgroup in new.into_iter().filter_map(|id| tree.get(id)) {
            let dir = tree.dir(cgroup);
            let record = Record::StoppedBackends(StoppedBackends::in_cgroup(&dir));
            let entry = postgresql::check_resumable(&dir)
                .and_then(|()| lock.record(None, &record))
                .map_err(|error| format!("the agent cannot hold PostgreSQL's backends: {error:#}"));
            let mut server =
                Server { entry, holdoff_count: None, postmaster: None, needed_at: now };
            server.follow_program(&dir);
            self.0.insert(cgroup.id, server);
        }
        Ok(())
    }
}

impl Server {
    fn follow_program(&mut self, dir: &Path) {
        if !self.postmaster.is_some_and(|pid| Path::new(&format!("/proc/{pid}")).exists()) {
            self.postmaster = postgresql::oldest_process(dir);
            self.holdoff_count = self.postmaster.and_then(postgresql::holdoff_count);
        }
    }
}
