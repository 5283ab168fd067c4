//! Every method of Hadoop's RPC, with the types of its request and its reply.

use std::marker::PhantomData;

use crate::wire::*;

/// What a connection to a name node is for.
pub const NAME_NODE: &str = "org.apache.hadoop.hdfs.protocol.ClientProtocol";
/// What a connection to a data node's RPC port is for.
pub const DATA_NODE: &str = "org.apache.hadoop.hdfs.protocol.ClientDatanodeProtocol";
/// In a [`SetQuota`], leaves a quota as it is.
pub const KEEP_QUOTA: i64 = i64::MAX;
/// Likewise, removes it.
pub const NO_QUOTA: i64 = -1;

/// A method's name, which ties a request to its reply.
pub struct Method<Request, Reply> {
    /// As on the wire.
    pub name: &'static str,
    types: PhantomData<fn(Request) -> Reply>,
}

// Deriving these would ask the same of the messages.
impl<Request, Reply> Copy for Method<Request, Reply> {}

impl<Request, Reply> Clone for Method<Request, Reply> {
    fn clone(&self) -> Self {
        *self
    }
}

macro_rules! methods {
    ($($method:ident = $name:literal: $request:ty => $reply:ty,)*) => {$(
        #[doc = concat!("`", $name, "`")]
        pub const $method: Method<$request, $reply> = Method { name: $name, types: PhantomData };
    )*};
}

// Hadoop's, at the name node.
methods! {
    ABANDON_BLOCK = "abandonBlock": AbandonBlock => Nothing,
    ACL = "getAclStatus": OnPath => AclStatus,
    ADD_BLOCK = "addBlock": AddBlock => OneBlock,
    ADD_NODES = "getAdditionalDatanode": AddNodes => OneBlock,
    APPEND = "append": Append => Appending,
    BLOCK_SIZE = "getPreferredBlockSize": OnPath => Count,
    BLOCK_STATISTICS = "getFsReplicatedBlockStats": Nothing => BlockStatistics,
    CHECK_ACCESS = "checkAccess": CheckAccess => Nothing,
    COMPLETE = "complete": Complete => Boolean,
    CONCAT = "concat": Concat => Nothing,
    CONTENT_SUMMARY = "getContentSummary": OnPath => ContentSummary,
    CREATE = "create": Create => MaybeStatus,
    DEFAULTS = "getServerDefaults": Nothing => Defaults,
    DELEGATION_TOKEN = "getDelegationToken": Nothing => Nothing,
    DELETE = "delete": Delete => Boolean,
    ENCLOSING_ROOT = "getEnclosingRoot": Nothing => OnPath,
    ENCRYPTION_ZONE = "getEZForPath": OnPath => Nothing,
    ERASURE_CODING = "getErasureCodingPolicy": OnPath => Nothing,
    ERASURE_CODING_STATISTICS = "getFsECBlockGroupStats": Nothing => ErasureCodingStatistics,
    FLUSH = "fsync": Flush => Nothing,
    GET_XATTRS = "getXAttrs": GetXattrs => Xattrs,
    HA_STATE = "getHAServiceState": Nothing => HaState,
    IS_CLOSED = "isFileClosed": OnPath => Boolean,
    LINK_STATUS = "getFileLinkInfo": OnPath => MaybeStatus,
    LIST = "getListing": List => MaybeListing,
    LIST_NODES = "getDatanodeReport": ListNodes => Nodes,
    LIST_XATTRS = "listXAttrs": OnPath => Xattrs,
    LOCATE = "getBlockLocations": Locate => MaybeLocations,
    LOCATED_STATUS = "getLocatedFileInfo": OnPath => MaybeStatus,
    MAKE_DIRECTORIES = "mkdirs": MakeDirectories => Boolean,
    MODIFY_ACL = "modifyAclEntries": ChangeAcl => Nothing,
    MSYNC = "msync": Nothing => Nothing,
    NEW_STAMP = "updateBlockForPipeline": NewStamp => OneBlock,
    QUOTA_USAGE = "getQuotaUsage": OnPath => QuotaUsage,
    RECOVER_LEASE = "recoverLease": Append => Boolean,
    REMOVE_ACL = "removeAcl": OnPath => Nothing,
    REMOVE_ACL_ENTRIES = "removeAclEntries": ChangeAcl => Nothing,
    REMOVE_DEFAULT_ACL = "removeDefaultAcl": OnPath => Nothing,
    REMOVE_XATTR = "removeXAttr": ChangeXattr => Nothing,
    RENAME = "rename": Rename => Boolean,
    RENAME_STRICTLY = "rename2": Rename => Nothing,
    RENEW_LEASE = "renewLease": RenewLease => Nothing,
    REPORT_BAD_BLOCKS = "reportBadBlocks": Nothing => Nothing,
    SAVE = "saveNamespace": Nothing => Boolean,
    SET_ACL = "setAcl": ChangeAcl => Nothing,
    SET_OWNER = "setOwner": SetOwner => Nothing,
    SET_PERMISSION = "setPermission": SetPermission => Nothing,
    SET_QUOTA = "setQuota": SetQuota => Nothing,
    SET_REPLICATION = "setReplication": SetReplication => Boolean,
    SET_SAFE_MODE = "setSafeMode": SetSafeMode => Boolean,
    SET_TIMES = "setTimes": SetTimes => Nothing,
    SET_XATTR = "setXAttr": ChangeXattr => Nothing,
    SLOW_NODES = "getSlowDatanodeReport": Nothing => Nodes,
    STATISTICS = "getFsStats": Nothing => Statistics,
    STATUS = "getFileInfo": OnPath => MaybeStatus,
    TRUNCATE = "truncate": Truncate => Boolean,
    UPDATE_PIPELINE = "updatePipeline": UpdatePipeline => Nothing,
}

// Hadoop's, at a data node.
methods! {
    VISIBLE_LENGTH = "getReplicaVisibleLength": OnBlock => Count,
}
