//! Whose I/O it is when the probe knows only a v1 blkio cgroup, as after a v1 throttle.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use foldhash::HashMap;

use crate::host::mounts::Hierarchy;
use crate::tree::{CgroupId, Tree};

const MAX_REMEMBERED: usize = 16_384;

/// For each blkio cgroup, a v2 cgroup of the same workflow, or none if there is none in the scope.
#[derive(Default)]
pub struct BlkioOwners(HashMap<u64, Option<CgroupId>>);

impl BlkioOwners {
    pub fn learn(&mut self, blkio_dir: &Path, cgroup: CgroupId) {
        if let Ok(dir) = blkio_dir.metadata() {
            self.remember(dir.ino(), Some(cgroup));
        }
    }

    fn remember(&mut self, blkio: u64, cgroup: Option<CgroupId>) {
        if self.0.len() >= MAX_REMEMBERED {
            self.0.clear();
        }
        self.0.insert(blkio, cgroup);
    }

    pub fn known(&self, blkio: u64) -> Option<CgroupId> {
        self.0.get(&blkio).copied().flatten()
    }

    /// Our own throttles are learnt. Other people's, such as Docker's, sit at the v2 cgroup's path.
    pub fn find(
        &mut self,
        blkio: u64,
        tree: &Tree,
        hierarchy: Option<&Hierarchy>,
    ) -> Option<CgroupId> {
        if !self.0.contains_key(&blkio) {
            let hierarchy = hierarchy?;
            let same_path = tree.all().filter(|cgroup| cgroup.is_live).find(|cgroup| {
                hierarchy.dir(&cgroup.path).metadata().is_ok_and(|dir| dir.ino() == blkio)
            });
            self.remember(blkio, same_path.map(|cgroup| cgroup.id));
        }
        self.known(blkio)
    }
}
