//! The folder to which Hadoop's and Spark's users point `HADOOP_CONF_DIR` and `SPARK_CONF_DIR`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tenantry_service::write_atomically;

const NOTICE: &str =
    "Written by `tenantry up` at each start. To change a setting, copy the folder.";

const LOGGING: &str = "\
log4j.rootLogger=INFO, console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{ISO8601} %p %c{2}: %m%n
";

/// Hadoop's scripts stop without this variable.
const ENVIRONMENT: &str = r#"export JAVA_HOME="${JAVA_HOME:-$(dirname "$(dirname "$(readlink -f "$(command -v java)")")")}"
"#;

/// Without the first, any local user can run code in an application. Its pages have no login.
const SPARK_SETTINGS: &str = "\
spark.authenticate true
spark.ui.enabled false
";

/// For a driver in client mode, which would open its ports to the network.
const SPARK_ENVIRONMENT: &str = r#"export SPARK_LOCAL_IP="${SPARK_LOCAL_IP:-127.0.0.1}"
"#;

/// `store` is a URL, and `resource_manager` is `HOST:PORT`.
pub fn write(
    folder: &Path,
    store: &str,
    replication: u8,
    resource_manager: &str,
) -> anyhow::Result<()> {
    let core = [
        ("fs.defaultFS", store),
        // By this the store charges a call to its job.
        ("hadoop.caller.context.enabled", "true"),
    ];
    let yarn = [
        ("yarn.resourcemanager.address", resource_manager),
        ("yarn.resourcemanager.scheduler.address", resource_manager),
        ("yarn.resourcemanager.webapp.address", resource_manager),
        ("yarn.resourcemanager.connect.retry-interval.ms", "1000"),
        // On one machine, a node that does not answer is gone.
        ("yarn.client.nodemanager-connect.max-wait-ms", "3000"),
        ("yarn.client.nodemanager-connect.retry-interval-ms", "1000"),
        ("yarn.client.application-client-protocol.poll-interval-ms", "50"),
        // Containers share this machine with the submitter, so they use the same jars.
        ("yarn.application.classpath", "${java.class.path}"),
    ];
    let mapreduce = [
        ("mapreduce.framework.name", "yarn"),
        ("mapreduce.application.classpath", "${java.class.path}"),
        ("yarn.app.mapreduce.am.staging-dir", "/user"),
        ("yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms", "100"),
        ("mapreduce.client.completion.pollinterval", "200"),
        // There is no history server. A client needs this empty, and a master needs a host for a link.
        ("mapreduce.jobhistory.address", "${env.NM_HOST:-}"),
        ("mapreduce.jobhistory.intermediate-done-dir", "${mapreduce.job.dir}/history"),
    ];
    let files = [
        ("core-site.xml", site_file(&core)),
        ("hdfs-site.xml", site_file(&[("dfs.replication", &replication.to_string())])),
        ("yarn-site.xml", site_file(&yarn)),
        ("mapred-site.xml", site_file(&mapreduce)),
        ("log4j.properties", format!("# {NOTICE}\n{LOGGING}")),
        ("hadoop-env.sh", format!("# {NOTICE}\n{ENVIRONMENT}")),
        ("spark-defaults.conf", format!("# {NOTICE}\n{SPARK_SETTINGS}")),
        ("spark-env.sh", format!("# {NOTICE}\n{SPARK_ENVIRONMENT}")),
    ];
    fs::create_dir_all(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    for (name, text) in files {
        write_atomically(&folder.join(name), text.as_bytes(), 0o644)?;
    }
    Ok(())
}

fn site_file(settings: &[(&str, &str)]) -> String {
    let property = |(name, value): &(&str, &str)| {
        format!("  <property><name>{name}</name><value>{value}</value></property>\n")
    };
    let properties: String = settings.iter().map(property).collect();
    format!("<!-- {NOTICE} -->\n<configuration>\n{properties}</configuration>\n")
}
