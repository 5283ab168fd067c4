//! WebHDFS's spelling of the name node's replies.

use serde_json::{Value, json};
use tenantry_hdfs::wire::file_status::Kind;
use tenantry_hdfs::wire::{
    ContentSummary, Defaults, FileStatus, LocatedBlock, Locations, Node, QuotaUsage, Statistics,
};

pub fn status(status: &FileStatus) -> Value {
    let mut fields = json!({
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
    });
    if status.has_acl() {
        fields["aclBit"] = true.into();
    }
    fields
}

pub fn statuses(entries: Vec<Value>) -> Value {
    let mut listing = json!({"FileStatuses": {}});
    // The macro would copy them.
    listing["FileStatuses"]["FileStatus"] = entries.into();
    listing
}

pub fn summary(ContentSummary { counts }: &ContentSummary) -> Value {
    json!({"ContentSummary": {
        "directoryCount": counts.directories,
        "fileCount": counts.files,
        "length": counts.length,
        "quota": counts.name_quota,
        "spaceConsumed": counts.space,
        "spaceQuota": counts.space_quota,
        "typeQuota": {},
    }})
}

pub fn quotas(QuotaUsage { counts }: &QuotaUsage) -> Value {
    json!({"QuotaUsage": {
        "fileAndDirectoryCount": counts.names,
        "quota": counts.name_quota,
        "spaceConsumed": counts.space,
        "spaceQuota": counts.space_quota,
        "typeQuota": {},
    }})
}

pub fn capacity(total: &Statistics) -> Value {
    json!({"FsStatus": {"capacity": total.capacity, "used": total.used, "remaining": total.available}})
}

pub fn defaults(Defaults { values }: &Defaults) -> Value {
    json!({"FsServerDefaults": {
        "blockSize": values.block_size,
        "bytesPerChecksum": values.chunk_size,
        "checksumType": values.checksum,
        "defaultStoragePolicyId": 0,
        "encryptDataTransfer": false,
        "fileBufferSize": values.buffer_size,
        "keyProviderUri": "",
        "replication": values.replication,
        "trashInterval": 0,
        "writePacketSize": values.packet_size,
    }})
}

/// The form for any file system.
pub fn block_locations(locations: &Locations) -> Value {
    let block = |located: &LocatedBlock| {
        let each = |text: fn(&Node) -> String| Vec::from_iter(located.nodes.iter().map(text));
        json!({
            "cachedHosts": [],
            "corrupt": located.is_corrupt,
            "hosts": each(|node| node.address.host.clone()),
            "length": located.block.length(),
            "names": each(|node| node.address.name()),
            "offset": located.offset,
            "storageTypes": each(|_| "DISK".into()),
            "topologyPaths": each(|node| format!("{}/{}", node.rack(), node.address.name())),
        })
    };
    json!({"BlockLocations": {"BlockLocation": Vec::from_iter(locations.blocks.iter().map(block))}})
}

/// HDFS's own form. It has no tokens, since the bytes go through WebHDFS too.
pub fn located_blocks(locations: &Locations) -> Value {
    json!({"LocatedBlocks": {
        "fileLength": locations.length,
        "isLastBlockComplete": locations.is_last_finished,
        "isUnderConstruction": locations.is_open,
        "lastLocatedBlock": locations.last.as_ref().map(located_block),
        "locatedBlocks": Vec::from_iter(locations.blocks.iter().map(located_block)),
    }})
}

fn located_block(LocatedBlock { block, offset, nodes, is_corrupt, .. }: &LocatedBlock) -> Value {
    let node = |node: &Node| {
        json!({
            "adminState": "NORMAL",
            "hostName": node.address.host,
            "infoPort": node.address.http_port,
            "ipAddr": node.address.ip,
            "ipcPort": node.address.rpc_port,
            "name": node.address.name(),
            "networkLocation": node.rack(),
            "storageID": node.address.id,
            "xferPort": node.address.transfer_port,
        })
    };
    json!({
        "block": {
            "blockId": block.id,
            "blockPoolId": block.pool,
            "generationStamp": block.stamp,
            "numBytes": block.length(),
        },
        "blockToken": null,
        "cachedLocations": [],
        "isCorrupt": is_corrupt,
        "locations": Vec::from_iter(nodes.iter().map(node)),
        "startOffset": offset,
        "storageTypes": vec!["DISK"; nodes.len()],
    })
}
