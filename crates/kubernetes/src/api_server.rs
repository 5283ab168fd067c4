//! Finds the API server, and the credentials for it.

use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

/// Where a pod has its service account's token, unless it was given none.
const TOKEN_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than a watch lasts.
const READ_TIMEOUT: Duration = Duration::from_secs(300);

/// A client, which has not connected yet.
#[derive(Clone)]
pub struct ApiServer {
    pub(crate) client: Client,
    pub(crate) url: String,
}

impl ApiServer {
    /// The one of a kubeconfig's current context, or else that of the cluster which this process
    /// runs in, if any. A user's own kubeconfig is never used unasked.
    pub async fn find(kubeconfig: Option<&Path>) -> anyhow::Result<Option<Self>> {
        match kubeconfig {
            Some(file) => Self::of_file(file).await.map(Some).map_err(|error| {
                anyhow!("cannot use the kubeconfig {}: {}", file.display(), cause_of(&error))
            }),
            None if is_in_cluster() => Self::new(Config::incluster()?).map(Some),
            None => Ok(None),
        }
    }

    async fn of_file(file: &Path) -> anyhow::Result<Self> {
        let kubeconfig = Kubeconfig::read_from(file)?;
        Self::new(Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?)
    }

    fn new(mut config: Config) -> anyhow::Result<Self> {
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.read_timeout = Some(READ_TIMEOUT);
        // Its callers retry, and report meanwhile that it is unreachable.
        config.default_retry = false;
        let url = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        Ok(Self { client: config.try_into()?, url })
    }
}

fn is_in_cluster() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() && Path::new(TOKEN_FILE).exists()
}

/// The innermost cause of an error. The client's errors repeat their causes, some in Rust's syntax.
pub(crate) fn cause_of(error: &anyhow::Error) -> String {
    let status = error.chain().find_map(|cause| match cause.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status.message.clone()),
        _ => None,
    });
    status.unwrap_or_else(|| error.root_cause().to_string())
}
