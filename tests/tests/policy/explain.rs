//! Who is named, and who is not.

use serde_json::Value;
use tenantry_tests::*;

fn waits(cluster: &Cluster, workflow: &str) -> Vec<Value> {
    std::thread::sleep(std::time::Duration::from_secs(4));
    let reply = cluster.tenantry(&format!("explain {workflow} --since 3s --json")).json();
    rows_in(&reply, "waits")
}

#[track_caller]
fn names_the_hog(bottleneck: Bottleneck, resource: &str) -> Contention {
    let contention = Contention::start(bottleneck, &[("victim", 1), ("hog", 16), ("minor", 2)]);
    let longest = waits(&contention.cluster, "victim").remove(0);
    assert!(longest["resource"].as_str().expect("a name").starts_with(resource), "{longest}");
    assert_eq!(longest["behind"][0]["workflow"], "hog", "{longest}");
    assert!((1.0..4.5).contains(&figure(&longest, "seconds")), "{longest}");
    contention
}

#[test]
fn on_the_cpu_the_hog_is_named_and_the_proposed_command_works() {
    let contention = names_the_hog(Bottleneck::Cpu, "cpu");
    let top = contention.cluster.tenantry("top --once").ok();
    assert!(top.contains("Bottleneck: cpu on a1") && top.contains("loaded by hog"), "{top}");
    let words = contention.cluster.tenantry("explain victim").ok();
    let command = words.lines().find_map(|line| line.strip_prefix("    sudo tenantry "));
    contention.cluster.tenantry(command.expect(&words)).ok();
    assert_eq!(contention.cluster.limits()[0]["workflow"], "hog");
}

#[test]
fn on_a_disk_the_hog_is_named_and_the_slowdown_is_the_depth_of_the_queue() {
    let contention = names_the_hog(Bottleneck::Disk, "disk:loop");
    let reply = contention.cluster.tenantry("resources --since 3s --json").json();
    let rows = reply["resources"].as_array().unwrap();
    let disk = rows.iter().find(|row| row["name"].as_str().unwrap().starts_with("disk:loop"));
    assert_near("the slowdown", figure(disk.unwrap(), "slowdown"), 19.0, 0.3);
}

#[test]
fn on_a_link_the_hog_is_named() {
    names_the_hog(Bottleneck::Link, "network");
}

#[test]
fn on_a_lock_the_hog_is_named() {
    names_the_hog(Bottleneck::Lock, "test.lock");
}

#[test]
fn in_a_pool_the_hog_is_named() {
    let contention = Contention::start(Bottleneck::Pool, &[("victim", 1), ("hog", 16)]);
    let longest = waits(&contention.cluster, "victim").remove(0);
    assert!(
        longest["resource"] == "test.pool" && longest["behind"][0]["workflow"] == "hog",
        "{longest}"
    );
}

#[test]
fn a_heavier_workflow_on_another_cpu_is_not_blamed() {
    let cluster = Cluster::start();
    // The highest two, which on a large host are beyond the first word of a mask.
    let mut cpus = highest_cpus();
    let [shared, other] = [(); 2].map(|()| cpus.next().expect("two CPUs"));
    let _all = [("victim", shared), ("hog", shared), ("innocent", other)].map(|(name, cpu)| {
        cluster
            .scope
            .child(name)
            .sh(format!("exec taskset -c {cpu} tenantry-workload mix 1 10"))
            .start()
    });
    let behind = &waits(&cluster, "victim")[0]["behind"];
    assert!(share_of("hog", behind) > 0.9 * (1.0 - share_of("unwatched", behind)), "{behind}");
}

fn share_of(workflow: &str, behind: &Value) -> f64 {
    let culprit = behind.as_array().expect("a list").iter().find(|one| one["workflow"] == workflow);
    culprit.map_or(0.0, |one| figure(one, "share"))
}

/// `load` runs in the victim and, with more threads, outside the scope. `light` is the neighbour.
#[track_caller]
fn blames_what_is_not_watched(resource: &str, load: impl Fn(u32) -> String, light: &str) {
    let (cluster, outside) = (Cluster::start(), Scope::make());
    let _all = [
        cluster.scope.child("victim").sh(load(1)).start(),
        cluster.scope.child("neighbour").sh(light).start(),
        outside.sh(load(8)).start(),
    ];
    let longest = waits(&cluster, "victim").remove(0);
    assert!(longest["resource"].as_str().expect("a name").starts_with(resource), "{longest}");
    assert!(share_of("unwatched", &longest["behind"]) > 0.8, "{longest}");
    assert!(share_of("neighbour", &longest["behind"]) < 0.15 && longest["remedy"].is_null());
    assert!(cluster.tenantry("explain victim").ok().contains("outside the agent's scope"));
    let reply = cluster.tenantry("resources --since 3s --json").json();
    let row = named(
        reply["resources"].as_array().expect("a list"),
        longest["resource"].as_str().expect("a name"),
    );
    assert!(figure(named(&rows_in(row, "workflows"), "unwatched"), "load_seconds") > 1.0, "{row}");
    assert_eq!(cluster.tenantry("limit set unwatched --cpu 1").outcome().code, Some(2));
}

#[test]
fn on_the_cpu_work_outside_the_scope_is_blamed_and_not_a_light_neighbour() {
    let spin = |threads| format!("exec taskset -c 0 tenantry-workload mix {threads} 10");
    blames_what_is_not_watched("cpu", spin, "exec taskset -c 0 tenantry-workload spin 60 0.03");
}

#[test]
fn on_a_disk_work_outside_the_scope_is_blamed_and_not_a_light_neighbour() {
    let disk = Disk::slow();
    let file = disk.fill("data", 16);
    let read = |threads| format!("exec tenantry-workload mix {threads} 0 {file}");
    blames_what_is_not_watched("disk:", read, &format!("exec tenantry-workload mix 1 50 {file}"));
}

#[test]
fn slow_no_neighbour_is_blamed_for_a_workflows_own_limit() {
    for (bottleneck, limit) in [
        (Bottleneck::Cpu, "--cpu 0.1"),
        (Bottleneck::Disk, "--disk-read 1MiB/s"),
        (Bottleneck::Link, "--net-out 10Mbit/s"),
        (Bottleneck::Lock, "--point test.request=20/s"),
    ] {
        let contention = Contention::start(bottleneck, &[("limited", 4), ("neighbour", 1)]);
        let only = contention
            .disk_name
            .as_ref()
            .map(|name| format!("--device {name}"))
            .unwrap_or_default();
        contention.cluster.limit("limited", &format!("{limit} {only}"));
        let all = waits(&contention.cluster, "limited");
        assert!(all[0]["resource"] == "throttle" && all[0]["behind"][0].is_null(), "{all:?}");
        assert!(figure(&all[0], "seconds") > 5.0 * figure(&all[1], "seconds"), "{all:?}");
        assert!(
            contention
                .cluster
                .tenantry("explain limited --since 3s")
                .ok()
                .contains("No neighbour is to blame")
        );
    }
}
