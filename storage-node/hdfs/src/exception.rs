//! Failures, as the Java exceptions by which Hadoop's clients tell them apart.

use std::fmt::Display;
use std::io;

use tenantry_rpc::{CallError, Code, Status};

/// The outcome of anything in the store.
pub type Result<T, E = Exception> = std::result::Result<T, E>;

/// Why a call has failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Exception {
    /// What programs go by.
    pub kind: Kind,
    /// What people read.
    pub message: String,
}

macro_rules! kinds {
    ($($kind:ident = $class:literal,)*) => {
        /// A class of exception.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $(#[doc = concat!("`", $class, "`")] $kind,)*
        }

        impl Kind {
            /// Its full name in Java.
            pub fn class(self) -> &'static str {
                match self {
                    $(Self::$kind => $class,)*
                }
            }

            /// The kind with that name. One that we don't know is an I/O failure.
            pub fn of_class(class: &str) -> Self {
                match class {
                    $($class => Self::$kind,)*
                    _ => Self::Io,
                }
            }
        }
    };
}

kinds! {
    Io = "java.io.IOException",
    NotFound = "java.io.FileNotFoundException",
    BadParameter = "java.lang.IllegalArgumentException",
    Unsupported = "java.lang.UnsupportedOperationException",
    BadArgument = "org.apache.hadoop.HadoopIllegalArgumentException",
    Exists = "org.apache.hadoop.fs.FileAlreadyExistsException",
    InvalidPath = "org.apache.hadoop.fs.InvalidPathException",
    ParentIsFile = "org.apache.hadoop.fs.ParentNotDirectoryException",
    NotDirectory = "org.apache.hadoop.fs.PathIsNotDirectoryException",
    NotEmpty = "org.apache.hadoop.fs.PathIsNotEmptyDirectoryException",
    BadAcl = "org.apache.hadoop.hdfs.protocol.AclException",
    BeingWritten = "org.apache.hadoop.hdfs.protocol.AlreadyBeingCreatedException",
    SpaceQuota = "org.apache.hadoop.hdfs.protocol.DSQuotaExceededException",
    DirectoryFull = "org.apache.hadoop.hdfs.protocol.FSLimitException$MaxDirectoryItemsExceededException",
    NameTooLong = "org.apache.hadoop.hdfs.protocol.FSLimitException$PathComponentTooLongException",
    NameQuota = "org.apache.hadoop.hdfs.protocol.NSQuotaExceededException",
    Recovering = "org.apache.hadoop.hdfs.protocol.RecoveryInProgressException",
    NoXattr = "org.apache.hadoop.hdfs.protocol.XAttrNotFoundException",
    NoReplica = "org.apache.hadoop.hdfs.server.datanode.ReplicaNotFoundException",
    NoLease = "org.apache.hadoop.hdfs.server.namenode.LeaseExpiredException",
    SafeMode = "org.apache.hadoop.hdfs.server.namenode.SafeModeException",
    BadToken = "org.apache.hadoop.hdfs.security.token.block.InvalidBlockTokenException",
    Checksum = "org.apache.hadoop.fs.ChecksumException",
    Busy = "org.apache.hadoop.ipc.RetriableException",
    NoSuchMethod = "org.apache.hadoop.ipc.RpcNoSuchMethodException",
    Malformed = "org.apache.hadoop.ipc.RpcServerException",
    Standby = "org.apache.hadoop.ipc.StandbyException",
    Denied = "org.apache.hadoop.security.AccessControlException",
    InvalidToken = "org.apache.hadoop.security.token.SecretManager$InvalidToken",
    NoApplication = "org.apache.hadoop.yarn.exceptions.ApplicationNotFoundException",
    NoAttempt = "org.apache.hadoop.yarn.exceptions.ApplicationAttemptNotFoundException",
    NoContainer = "org.apache.hadoop.yarn.exceptions.ContainerNotFoundException",
    NotRegistered = "org.apache.hadoop.yarn.exceptions.ApplicationMasterNotRegisteredException",
    BadMasterRequest = "org.apache.hadoop.yarn.exceptions.InvalidApplicationMasterRequestException",
    BadResourceRequest = "org.apache.hadoop.yarn.exceptions.InvalidResourceRequestException",
    BadContainer = "org.apache.hadoop.yarn.exceptions.InvalidContainerException",
    Yarn = "org.apache.hadoop.yarn.exceptions.YarnException",
}

impl Kind {
    /// An exception of this kind.
    pub fn because(self, message: impl Display) -> Exception {
        Exception { kind: self, message: message.to_string() }
    }
}

/// As anyhow's, with the [`Kind`] before the message.
#[macro_export]
macro_rules! bail {
    ($kind:expr, $($message:tt)+) => {
        return Err($kind.because(format_args!($($message)+)))
    };
}

/// As anyhow's, with the [`Kind`] before the message.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($failure:tt)+) => {
        if !$condition {
            $crate::bail!($($failure)+);
        }
    };
}

impl Exception {
    /// Says what was being done.
    pub fn during(self, what: impl Display) -> Self {
        self.kind.because(format_args!("{what}: {self}"))
    }
}

impl From<io::Error> for Exception {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                Kind::Io.because("the other side has closed the connection")
            }
            io::ErrorKind::WouldBlock => Kind::Io.because("the other side has timed out"),
            _ => Kind::Io.because(error),
        })
    }
}

impl From<Exception> for io::Error {
    fn from(exception: Exception) -> Self {
        Self::other(exception)
    }
}

impl From<tenantry_access::Denial> for Exception {
    fn from(denial: tenantry_access::Denial) -> Self {
        Kind::Denied.because(denial)
    }
}

/// The class travels in the details.
impl From<Exception> for Status {
    fn from(Exception { kind, message }: Exception) -> Self {
        let code = match kind {
            Kind::Standby => Code::Unavailable,
            Kind::Denied => Code::PermissionDenied,
            _ => Code::FailedPrecondition,
        };
        Self::with_details(code, message, kind.class().into())
    }
}

impl From<CallError> for Exception {
    fn from(error: CallError) -> Self {
        let kind = match &error {
            CallError::NoResponse(_) => Kind::Io,
            CallError::Standby(_) => Kind::Standby,
            CallError::Rejected(status) if status.code() == Code::Unauthenticated => Kind::Denied,
            CallError::Rejected(status) => {
                Kind::of_class(&String::from_utf8_lossy(status.details()))
            }
        };
        kind.because(error)
    }
}

impl From<prost::DecodeError> for Exception {
    fn from(error: prost::DecodeError) -> Self {
        Kind::Malformed.because(error)
    }
}

impl From<tenantry_meter::PoolError> for Exception {
    fn from(error: tenantry_meter::PoolError) -> Self {
        Kind::Busy.because(error)
    }
}
