//! A controller that is told where the name node and the resource manager are.

use rustix::process::Signal;
use tenantry_tests::*;

fn controller_with(flags: &str) -> Cluster {
    Cluster::launch("", &format!("--listen 127.0.0.1:0 {flags}"))
}

#[test]
fn slow_masters_in_another_folder_are_read_and_their_troubles_are_named() {
    let mut up = Up::start("--nodes 1");
    let [store, scheduler] =
        ["webhdfs", "yarn"].map(|name| up.endpoints()[name].as_str().unwrap().to_owned());
    let token_flag = |dir: &std::path::Path| {
        format!("--resource-manager-token-file {}", dir.join("token").display())
    };
    let cluster = controller_with(&format!(
        "--name-node-http {store} --resource-manager {scheduler} {}",
        token_flag(up.dir())
    ));
    let mut page = Browser::open(&cluster.url);
    page.await_text("#store", &["healthy", "1 live node"]);
    page.await_text("#jobs", &["on 1 node", "No job has been submitted"]);

    let mistaken = controller_with(&format!(
        "--name-node-http {} --resource-manager {scheduler} {}",
        cluster.url,
        token_flag(cluster.dir())
    ));
    for (route, hint) in
        [("/v1/store", "another kind of daemon"), ("/v1/jobs", "not a token of this cluster")]
    {
        let reply = mistaken.curl("GET", route).json();
        assert!(reply["problem"].as_str().is_some_and(|it| it.contains(hint)), "{reply}");
    }

    up.end(Signal::TERM);
    page.await_text("#store", &["down", &store]);
    page.await_text("#jobs", &["down", &scheduler]);
    assert_eq!(page.text("#outage"), "");
}
