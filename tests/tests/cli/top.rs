//! `tenantry top`, in a real terminal.

use tenantry_tests::*;

fn start_loads(scope: &Cgroup) -> [Process; 2] {
    [("etl/nightly", 0.6), ("web", 0.1)].map(|(name, cores)| {
        scope.child(name).sh(format!("exec tenantry-workload spin 600 {cores}")).start()
    })
}

#[test]
fn alone_it_sorts_drills_down_and_quits() {
    let scope = Scope::make();
    let _loads = start_loads(&scope);
    let terminal = Terminal::open(&format!("top --scope {}", scope.path));
    terminal.await_texts(&["no controller", "▼CPU", "\netl ", "\nweb "]);
    terminal.press("Enter");
    terminal.await_texts(&["▸ etl", "\netl/nightly "]);
    terminal.press("Escape");
    terminal.await_texts(&["\netl ", "\nweb "]);
    terminal.press("r");
    terminal.await_texts(&["▲CPU", "\nweb ", "\netl "]);
    terminal.press("Right");
    terminal.await_texts(&["CPU", "WAIT"]);
    terminal.press("q");
    terminal.await_texts(&["ended with 0"]);
}

#[test]
fn with_a_controller_it_shows_limits_and_rides_out_an_outage() {
    let mut cluster = Cluster::start();
    let _loads = start_loads(&cluster.scope);
    cluster.tenantry("limit set etl --cpu 0.4").ok();
    let terminal = Terminal::open(&format!("top --dir '{}'", cluster.dir().display()));
    terminal.await_texts(&["\netl ", "etl is limited to cpu 0.4 cores"]);
    cluster.end_controller(rustix::process::Signal::KILL);
    terminal.await_texts(&["out of reach"]);
    cluster.restart_controller();
    terminal.await_texts(&["\netl ", "\nweb "]);
}

#[test]
fn it_ends_when_its_terminal_hangs_up() {
    let scope = Scope::make();
    let terminal = Terminal::open(&format!("top --scope {}", scope.path));
    terminal.await_texts(&["WORKFLOW"]);
    let shell = terminal.tmux("display-message -p #{pane_pid}").ok();
    let top = read(format!("/proc/{0}/task/{0}/children", shell.trim())).trim().parse().unwrap();
    drop(terminal);
    eventually("it has ended", || !is_alive(top));
}

#[test]
fn without_a_terminal_it_prints_one_table() {
    let scope = Scope::make();
    let _loads = start_loads(&scope);
    let table = words(&binary(), &format!("top --scope {}", scope.path)).ok();
    assert!(table.starts_with("WORKFLOW") && !table.contains('\x1b'), "{table}");
    assert_near("web's cores", number_after(&table, "web"), 0.1, 0.5);
}
