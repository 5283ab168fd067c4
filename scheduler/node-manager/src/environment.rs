//! A container's variables.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use anyhow::ensure;
use tenantry_access::Credentials;
use tenantry_service::DataDir;
use tenantry_yarn::hadoop::wire;
use tenantry_yarn::messages::{Launch, host_of};
use tenantry_yarn::{ContainerEnv, JobToken};

use crate::Node;
use crate::account::PATH;
use crate::applications::Application;
use crate::localizer::TOKEN_FILE;

const JAVA_HOME: &str = "JAVA_HOME";
const CONF_DIR: &str = "HADOOP_CONF_DIR";
const INHERITED: [&str; 7] = [
    JAVA_HOME,
    CONF_DIR,
    "HADOOP_HOME",
    "HADOOP_COMMON_HOME",
    "HADOOP_HDFS_HOME",
    "HADOOP_MAPRED_HOME",
    "HADOOP_YARN_HOME",
];

type Variables<'a> = BTreeMap<&'a str, String>;

/// Where Java and Hadoop are on this host, for a YARN container that does not say.
pub struct JavaVariables(Variables<'static>);

impl JavaVariables {
    pub fn of_this_host(dir: &DataDir) -> Self {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let java = std::env::split_paths(&path).find_map(|it| it.join("java").canonicalize().ok());
        let defaults = [
            (JAVA_HOME, java.and_then(|java| Some(java.parent()?.parent()?.into()))),
            (CONF_DIR, std::path::absolute(dir.hadoop_conf()).ok()),
            // Or glibc takes tens of megabytes for each thread of a JVM.
            ("MALLOC_ARENA_MAX", Some("4".into())),
        ];
        let defaults = defaults.into_iter().filter_map(|(name, it)| Some((name, text(&it?))));
        let inherited = INHERITED.into_iter().filter_map(|it| Some((it, std::env::var(it).ok()?)));
        Self(defaults.chain(inherited).collect())
    }
}

/// For a container that runs in `folder`. The job's own replace the defaults, and not the others.
pub fn variables<'a>(
    node: &Node,
    app: &Application,
    launch: &'a Launch,
    folder: &Path,
) -> anyhow::Result<Variables<'a>> {
    let (own, is_yarn) = (&launch.context.environment, launch.context.is_yarn());
    let mut all = Variables::from([
        ("HOME", text(folder)),
        ("TMPDIR", text(folder)),
        ("USER", app.account.name.clone()),
        ("LANG", "C.UTF-8".into()),
    ]);
    if is_yarn {
        all.extend(node.java_variables.0.clone());
        // Or Spark's driver would open its ports to the network, in a cluster that has none there.
        let host = host_of(&node.address).parse().ok().filter(IpAddr::is_loopback);
        all.extend(host.map(|host| ("SPARK_LOCAL_IP", host.to_string())));
    }
    all.extend(own.iter().map(|(name, value)| (name.as_str(), value.clone())));
    let path = own.get("PATH").map_or(PATH, String::as_str);
    all.insert("PATH", format!("{}:{path}", node.work.join("bin").display()));
    all.extend(Credentials::current().map(|_| (tenantry_access::VARIABLE, text(&app.tls()))));
    all.extend(container_env(node, app, launch).variables());
    if is_yarn {
        ensure!(
            all.contains_key(JAVA_HOME) || !launch.command.iter().any(|it| it.contains(JAVA_HOME)),
            "{} has no Java; start its node manager with `java` on its PATH, or with {JAVA_HOME}",
            node.address
        );
        all.extend(yarn_variables(node, app, launch, folder));
    }
    Ok(all)
}

fn container_env(node: &Node, app: &Application, launch: &Launch) -> ContainerEnv {
    ContainerEnv {
        application: launch.id.application,
        attempt: launch.id.attempt,
        workflow: launch.workflow.clone(),
        user: launch.context.user.clone(),
        job_token: JobToken::derive(&node.secret, launch.id.application),
        resource_manager: node.resource_manager.clone(),
        node: node.address.clone(),
        shared: app.shared(),
    }
}

fn yarn_variables(
    node: &Node,
    app: &Application,
    launch: &Launch,
    folder: &Path,
) -> Variables<'static> {
    let wire::NodeId { host, port } = wire::NodeId::of(&node.address);
    Variables::from([
        ("CONTAINER_ID", launch.id.in_yarn().unwrap_or_default()),
        ("NM_HOST", host),
        ("NM_PORT", port.to_string()),
        ("NM_HTTP_PORT", port.to_string()),
        ("LOCAL_DIRS", text(&app.shared())),
        ("LOG_DIRS", text(node.logs.mount_point())),
        ("HADOOP_TOKEN_FILE_LOCATION", text(&folder.join(TOKEN_FILE))),
        // MapReduce finds its staging directory by this.
        ("USER", launch.context.user.clone()),
        ("LOGNAME", launch.context.user.clone()),
        ("APP_SUBMIT_TIME_ENV", launch.submitted_ms.to_string()),
        ("APPLICATION_WEB_PROXY_BASE", String::new()),
    ])
}

fn text(path: &Path) -> String {
    path.display().to_string()
}
