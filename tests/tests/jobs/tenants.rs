//! Tenants are kept apart on one machine, with no set-up.

use std::collections::BTreeSet;
use std::io::Write as _;
use std::net::TcpStream;
use std::process::Command;

use tenantry_tests::*;

/// The only tenants with accounts, which exist in the mount namespace of the daemons alone.
const ANN: u32 = 57_001;
const BOB: u32 = 57_002;

struct Host {
    jobs: Jobs,
    /// Has the accounts, and copies of the programs that any user can run.
    public: tempfile::TempDir,
}

impl Host {
    fn start(flags: &str) -> Self {
        let public = scratch();
        let accounts = [("ann", ANN), ("bob", BOB)]
            .map(|(name, uid)| format!("{name}:x:{uid}:{uid}::/nonexistent:/bin/sh\n"));
        write(public.path().join("passwd"), read("/etc/passwd") + &accounts.concat());
        let launcher = format!(
            r#"unshare --mount sh -ec 'mount --bind "$0" /etc/passwd; exec "$@"' {}/passwd"#,
            public.path().display()
        );
        let jobs = Jobs::on(Up::launch(&launcher, scratch(), &format!("--nodes 1 {flags}")));
        let copy = r#"cp clients/tenant_isolation.sh "$(dirname "$(command -v hdfs)")"/../usr/bin/hdfs "$0"; chmod a+r "$0"/*
            ln -s "$1"/node-manager-1/work/bin/tenantry "$0""#;
        sh(copy).args([public.path(), jobs.dir()]).ok();
        let homes = "for user in ann bob eve; do
            tenantry fs mkdir -p /user/$user; tenantry fs chown $user /user/$user; tenantry fs chmod 700 /user/$user
        done; echo anybody | tenantry fs put - /public";
        jobs.sh(homes).ok();
        Self { jobs, public }
    }

    fn launcher(&self, uid: u32) -> String {
        let daemon = self.jobs.pids("agent")[0];
        format!(
            "nsenter --mount --target {daemon} setpriv --reuid {uid} --regid {uid} --clear-groups"
        )
    }

    fn path(&self) -> String {
        format!("{}:/usr/bin:/bin", self.public.path().display())
    }

    /// A script of a plain user's.
    fn sh_as(&self, uid: u32, script: &str) -> Command {
        let mut command = words("env", &self.launcher(uid));
        command.args(["env", &format!("PATH={}", self.path()), "sh", "-ec", script]);
        command.env("TENANTRY_DIR", self.jobs.dir());
        command
    }
}

#[test]
fn no_way_in_lets_a_plain_user_or_a_container_pass_for_another_tenant() {
    let host = Host::start(
        "--queue ann=1 --queue open=1 --allow-queue '*=open' --allow-workflow '*=granted'",
    );
    let jobs = &host.jobs;
    write(host.public.path().join("recipe"), "private");
    let anns = format!(
        r#"echo private | tenantry fs put - secret; cd {}
        tenantry job run -- sh -c 'echo private >&2; exit 3' 2>&1 | grep -q private
        tenantry job run --detach --queue ann --file recipe -- \
            sh -c 'umask 0; echo private | tee secret > $TENANTRY_SHARED/secret; exec sleep 600'"#,
        host.public.path().display()
    );
    let job = host.sh_as(ANN, &anns).ok().trim().to_owned();
    let pid = await_some("ann's job sleeps", || {
        let found = words("pgrep", &format!("--uid {ANN} --exact sleep")).outcome().stdout;
        (!found.is_empty()).then(|| found.trim().to_owned())
    });
    let folder = std::fs::read_link(format!("/proc/{pid}/cwd")).unwrap();
    let secrets = ["secret", "../files/0/recipe", "../shared/secret"];
    assert!(secrets.iter().all(|file| read(folder.join(file)).starts_with("private")));

    let node = jobs.tenantry("job cluster --json").json()["nodes"][0]["address"].take();
    let variables = [
        ("PATH", host.path()),
        ("DIR", jobs.dir().display().to_string()),
        ("TENANTRY_NAME_NODE", jobs.url("hdfs")),
        ("TENANTRY_RESOURCE_MANAGER", jobs.url("yarn")),
        ("WEBHDFS", jobs.url("webhdfs")),
        ("CONTROLLER", jobs.url("controller")),
        ("NODE", node.as_str().unwrap().into()),
        ("FAILED", format!("{}1", &job[..job.len() - 1])),
        ("JOB", job.clone()),
        ("PID", pid),
        ("FOLDER", folder.display().to_string()),
    ];
    let variables = variables.map(|(name, value)| format!("{name}='{value}'")).join(" ");
    let table = |me| {
        format!("env {variables} ME={me} sh {}/tenant_isolation.sh", host.public.path().display())
    };
    for (who, mut command) in [
        ("a plain user", host.sh_as(BOB, &table("bob"))),
        ("his container", host.sh_as(BOB, &format!("tenantry job run -- {}", table("bob")))),
        ("a reserved UID's", jobs.sh(format!("tenantry job run --user eve -- {}", table("eve")))),
    ] {
        assert_eq!(command.ok(), "50 rows\n", "{who}");
    }
    assert_eq!(jobs.status(&job)["state"], "running");
    host.sh_as(ANN, &format!("tenantry job kill {job}")).ok();
}

#[test]
fn each_tenant_has_a_uid_of_its_own_and_none_is_roots_or_a_system_accounts() {
    let host = Host::start("--workflow ann=etl");
    let uid = |flags: &str| host.jobs.job(format!("run {flags} -- id -u")).parse::<u32>().unwrap();
    let reserved = ["--user eve", "--user daemon", "--user nobody", "-w a", "-w b"].map(uid);
    assert!(reserved.iter().all(|uid| *uid >= 2_100_000_000), "{reserved:?}");
    assert_eq!(BTreeSet::from(reserved).len(), reserved.len());
    assert_eq!([uid("--user eve -w elsewhere"), uid("--user bob")], [reserved[0], BOB]);

    let own = host.sh_as(ANN, "tenantry job run -- sh -c 'id -un; echo $TENANTRY_WORKFLOW'").ok();
    assert!(own.starts_with("ann\netl/job_"), "{own}");
    let escape = host.sh_as(ANN, "tenantry job run -w ann -- true").outcome();
    assert!(escape.stderr.contains("only etl and those below"), "{escape:?}");
    let service = host.sh_as(NOBODY, "tenantry job run -- true").outcome();
    assert!(service.code == Some(1) && service.stderr.contains("token"), "{service:?}");
}

#[test]
fn slow_hadoops_client_works_for_an_honest_user_and_not_for_another() {
    let host = Host::start("");
    // Hadoop's jars may be in a folder that only root can enter.
    let launcher =
        host.launcher(BOB) + " --inh-caps +dac_read_search --ambient-caps +dac_read_search";
    let shell = |variable: &str, arguments: &str| {
        let shell =
            format!("org.apache.hadoop.fs.FsShell -fs {} {arguments}", host.jobs.url("hdfs"));
        java(&format!("{launcher} env {variable}"), host.jobs.folder(), &shell).outcome()
    };
    assert_eq!(shell("", "-cp /public copy").code, Some(0));
    assert!(host.jobs.tenantry("fs ls /user/bob/copy").ok().contains(" bob "));
    let refused = shell("HADOOP_USER_NAME=root", "-ls /user/ann");
    assert!(refused.code == Some(1) && refused.stderr.contains("may not act as"), "{refused:?}");
}

#[test]
fn anonymous_callers_that_never_finish_their_requests_block_no_other_reader() {
    let jobs = Jobs::start("--nodes 1");
    let url = jobs.url("yarn");
    let address = url.trim_start_matches("http://");
    let _stalled = [(); 16].map(|()| {
        let mut stream = TcpStream::connect(address).unwrap();
        let head = format!("POST /tenantry.v1.ResourceManager/List HTTP/1.1\r\nHost: {address}");
        write!(stream, "{head}\r\nContent-Type: application/grpc\r\nContent-Length: 9\r\n\r\n")
            .unwrap();
        stream
    });
    jobs.sh(format!("curl -sf --max-time 20 {url}/metrics")).ok();
}
