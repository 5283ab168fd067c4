//! Admission control: which applications are accepted.

use anyhow::ensure;
use tenantry_yarn::messages::{MAX_TEXT_BYTES, Submission};
use tenantry_yarn::{ApiError, ApplicationId, Resources};

use super::Cluster;
use super::application::Application;
use super::container::Container;

const MAX_UNFINISHED: usize = 1000;
const MAX_SUBMISSION_BYTES: usize = 256 << 10;
/// As in YARN.
const MAX_TAGS: usize = 10;
const MAX_TAG_BYTES: usize = 100;
/// Which also bounds the containers on a node.
const MIN_MEMORY: u64 = 16 << 20;

impl Cluster {
    pub fn new_id(&mut self) -> ApplicationId {
        self.last_id.number += 1;
        self.last_id_at = self.now;
        self.last_id
    }

    /// The same submission may come twice.
    pub fn submit(&mut self, submission: Submission) -> Result<(), ApiError> {
        let id = submission.id;
        if self.applications.get(&id).is_some_and(|it| it.record.submission == submission) {
            return Ok(());
        }
        self.check(&submission).map_err(ApiError::invalid)?;
        if self.applications.values().filter(|it| !it.has_ended()).count() >= MAX_UNFINISHED {
            return Err(ApiError::busy(format!(
                "{MAX_UNFINISHED} applications run or wait already"
            )));
        }
        self.applications.insert(id, Application::new(submission, self.now));
        self.changed.insert(id);
        self.is_dirty = true;
        self.schedule();
        Ok(())
    }

    /// Refuses a user who has as many unfinished applications as there are free slots, so none takes all.
    pub fn check_share(&self, user: &str) -> Result<(), ApiError> {
        let unfinished = self.applications.values().filter(|it| !it.has_ended());
        let own = unfinished.clone().filter(|it| it.record.submission.context.user == user).count();
        if own > 0 && own + unfinished.count() >= MAX_UNFINISHED {
            return Err(ApiError::busy(format!(
                "{own} applications of {user} run or wait already"
            )));
        }
        Ok(())
    }

    fn check(&self, submission: &Submission) -> anyhow::Result<()> {
        let Submission { id, name, kind, queue, context, .. } = submission;
        ensure!(*id <= self.last_id, "{id} was not given out; ask for a new application first");
        ensure!(!self.applications.contains_key(id), "{id} has been submitted already");
        let queues = || Vec::from_iter(self.settings.queues.keys().cloned()).join(", ");
        ensure!(
            self.settings.queues.contains_key(queue),
            "there is no queue {queue:?}; there are: {}",
            queues()
        );
        ensure!(
            [name, kind, &context.user].iter().all(|text| text.len() <= MAX_TEXT_BYTES),
            "a name, a type and a user have at most {MAX_TEXT_BYTES} bytes"
        );
        ensure!(
            serde_json::to_vec(submission)?.len() <= MAX_SUBMISSION_BYTES,
            "the command, the variables and the files' names may come to 256 KiB"
        );
        ensure!(
            submission.tags.len() <= MAX_TAGS
                && submission.tags.iter().all(|it| it.len() <= MAX_TAG_BYTES),
            "it may have {MAX_TAGS} tags, of {MAX_TAG_BYTES} bytes each"
        );
        ensure!(submission.max_attempts > 0, "it needs one attempt at least");
        tenantry_yarn::check_tenant(&submission.tenant, *id)?;
        context.check()?;
        self.check_container(&submission.command, submission.resources, None)
    }

    pub(super) fn check_container(
        &self,
        command: &[String],
        needs: Resources,
        master: Option<&Container>,
    ) -> anyhow::Result<()> {
        ensure!(!command.is_empty(), "a container needs a command");
        self.check_size(needs, master)
    }

    /// Whether a container could ever run beside its `master`. With no node yet, any size can wait.
    pub(super) fn check_size(
        &self,
        needs: Resources,
        master: Option<&Container>,
    ) -> anyhow::Result<()> {
        ensure!(needs.memory_bytes >= MIN_MEMORY, "a container needs 16 MiB at least");
        if let Some(largest) = self.largest_container(master) {
            ensure!(
                self.capacities(master).any(|capacity| needs.fits(capacity)),
                "no node has {needs} for a container; the largest has {largest}"
            );
        }
        Ok(())
    }

    /// None while the nodes are not known.
    pub(super) fn largest_container(&self, master: Option<&Container>) -> Option<Resources> {
        Resources::largest(self.capacities(master)).filter(|_| !self.is_recovering())
    }

    fn capacities(&self, master: Option<&Container>) -> impl Iterator<Item = Resources> {
        self.nodes.iter().map(move |(address, node)| {
            let taken = master.filter(|it| it.node == *address).map(|it| it.resources);
            node.capacity - taken.unwrap_or_default()
        })
    }
}
