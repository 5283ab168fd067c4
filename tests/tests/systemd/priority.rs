//! A policy's low priority between systemd's slices.

use tenantry_tests::*;

#[test]
fn a_hog_in_user_slice_makes_way_for_a_service_and_its_slice_gets_its_weight_back() {
    let service = Service::spinning("web", "");
    let cluster = service.paused(Cluster::on_whole_host);
    if !is_hybrid() {
        // As Docker's cgroupfs driver does. systemd then cannot reset a slice by turning it off.
        cluster.scope.enable_controller("cpu");
    }
    let _hog = Service::spinning("hog", "Slice=user.slice");
    let weight = || systemctl("show --value --property=CPUWeight user.slice");
    let before = weight();
    let is_idle = || read(Cgroup::at("/user.slice").dir.join("cpu.idle")) == "1\n";
    cluster.apply_policy("kind = 'latency-slo'\nworkflow.'web.service'.latency = '5ms'", "");
    let push = |seconds: f64| {
        let pushed = format!(r#"{{"workflow": "web.service", "seconds": [{seconds}]}}"#);
        cluster.curl("POST", "/v1/latency").args(["--json", &pushed]).ok();
    };
    // It comes and goes, since the hog is starved at a low priority, and then gets its floor.
    eventually("the slice has a low priority", || {
        push(if cluster.limits().is_empty() { 0.05 } else { 0.001 });
        match is_hybrid() {
            true => weight() == "1",
            false => weight() == "idle" && is_idle(),
        }
    });

    cluster.tenantry("policy clear").ok();
    eventually("the slice has its own weight", || {
        weight() == before && (is_hybrid() || !is_idle())
    });
}
