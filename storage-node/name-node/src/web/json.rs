//! WebHDFS's spelling of the name node's replies.

use serde_json::{Value, json};
use tenantry_hdfs::wire::file_status::Kind;
use tenantry_hdfs::wire::{ContentSummary, FileStatus, QuotaUsage};

pub fn status(status: &FileStatus) -> Value {
    json!({
        "accessTime": status.accessed,
        "blockSize": status.block_size,
        "childrenNum": status.children,
        "fileId": status.id,
        "group": status.group,
        "length": status.length,
        "modificationTime": status.modified,
        "owner": status.owner,
        "pathSuffix": String::from_utf8_lossy(&status.name),
        "permission": format!("{:o}", status.permission.mode),
        "replication": status.replication,
        "storagePolicy": 0,
        "type": if status.kind() == Kind::File { "FILE" } else { "DIRECTORY" },
    })
}

pub fn statuses(entries: Vec<Value>) -> Value {
    let mut listing = json!({"FileStatuses": {}});
    // The macro would copy them.
    listing["FileStatuses"]["FileStatus"] = entries.into();
    listing
}

pub fn summary(ContentSummary { figures }: &ContentSummary) -> Value {
    json!({"ContentSummary": {
        "directoryCount": figures.directories,
        "fileCount": figures.files,
        "length": figures.length,
        "quota": figures.name_quota,
        "spaceConsumed": figures.space,
        "spaceQuota": figures.space_quota,
        "typeQuota": {},
    }})
}

pub fn quotas(QuotaUsage { figures }: &QuotaUsage) -> Value {
    json!({"QuotaUsage": {
        "fileAndDirectoryCount": figures.names,
        "quota": figures.name_quota,
        "spaceConsumed": figures.space,
        "spaceQuota": figures.space_quota,
        "typeQuota": {},
    }})
}
