//! YARN's three protocols, as Hadoop's own client classes see them.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message;
use tenantry_tests::*;
use tenantry_yarn::hadoop::{Tokens, wire};

const EXPECTED: &str = "\
unknown call: RpcNoSuchMethodException
unknown application: ApplicationNotFoundException
oversized message: RpcServerException
unknown queue: YarnException
node label: YarnException
master without a token: AccessControlException
master with a forged token: SecretManager$InvalidToken
master that has not registered: ApplicationMasterNotRegisteredException
container that fits no node: InvalidResourceRequestException
skipped response: InvalidApplicationMasterRequestException
forged node token: SecretManager$InvalidToken
forged container token: SecretManager$InvalidToken
expired container token: SecretManager$InvalidToken
unknown service: YarnException
exit 7: 7
used container token: YarnException
stopped: -105, SIGTERM first true
signalled: 137
released: -100
over its memory: -104
with a file: 9
with a changed file: -1000
finished: FINISHED SUCCEEDED
";

/// As the resource manager would have issued it long ago.
fn expired_token(jobs: &Jobs, identifier: &str) -> String {
    let secret = tenantry_service::Token::read(&jobs.dir().join("scheduler.token")).unwrap();
    let grant = wire::ContainerIdentifier::decode(&*BASE64_STANDARD.decode(identifier).unwrap());
    let grant = wire::ContainerIdentifier { expires: 1, ..grant.unwrap() };
    let token = Tokens::derive(&secret).for_container(&grant);
    [token.identifier, token.password].map(|part| BASE64_STANDARD.encode(part)).join(" ")
}

#[test]
fn wrong_calls_get_yarns_exceptions_and_containers_its_exit_codes() {
    let jobs = Jobs::start("--nodes 1");
    jobs.sh("mkdir -m 777 open").ok();
    let arguments = format!("YarnProtocols {}/open", jobs.folder().display());
    let clients = JavaClients::of(&jobs);
    let mut program = clients.class(&arguments);
    let mut program = program.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut results) = (program.stdin.take().unwrap(), String::new());
    for line in BufReader::new(program.stdout.take().unwrap()).lines().map(Result::unwrap) {
        match line.strip_prefix("expire ") {
            Some(identifier) => writeln!(input, "{}", expired_token(&jobs, identifier)).unwrap(),
            None => results += &format!("{line}\n"),
        }
    }
    assert_eq!(results, EXPECTED);
    assert!(program.wait().unwrap().success());
}

#[test]
fn slow_another_host_may_not_submit_unless_the_operator_allows_it() {
    let mut fleet = Fleet::bare();
    let list = |fleet: &Fleet| {
        let arguments = "org.apache.hadoop.yarn.client.cli.NodeCLI \
            -D yarn.resourcemanager.address=10.77.1.2:8088 \
            -D yarn.resourcemanager.connect.max-wait.ms=0 -list";
        java(&fleet.launcher(), fleet.home(), arguments).outcome()
    };
    fleet.is_embedded = true;
    for (flags, says) in [
        ("", "this port takes only TLS"),
        ("--allow-plaintext", "give it --allow-remote-yarn"),
        ("--allow-plaintext --allow-remote-yarn", "Total Nodes:0"),
    ] {
        fleet.flags.insert("resource-manager", flags.into());
        fleet.start("resource-manager", 1);
        let Outcome { code, stdout, stderr } = list(&fleet);
        assert!((stdout + &stderr).contains(says), "{flags}: {stderr}");
        assert_eq!(code == Some(0), flags.contains("remote"), "{flags}: {stderr}");
        fleet.signal("resource-manager", 1, rustix::process::Signal::TERM);
    }
}
