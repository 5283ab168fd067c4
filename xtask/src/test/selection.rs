//! The end-to-end tests that guests leave out without `--full`. An emulated guest takes about
//! 15 seconds for a test, so guests repeat only those that depend on the kernel's version.

use crate::vm::Series;

/// They test the daemons' own logic, or an interface that this machine's kernel has too or that
/// another test covers in a guest. Each must match only in the `kernel` suite, since this machine
/// does not run the guests' other suites.
const ONLY_ON_THE_HOST: &[&str] = &[
    "accuracy::a_busy_disks",
    "accuracy::a_compiler_run",
    "accuracy::disk_operations",
    "accuracy::redis",
    "agent::a_probe_that_cannot_load",
    "agent::cgroups_",
    "agent::rules_and_known_layouts",
    "attribution::a_moved_process",
    "attribution::brief_connections",
    "attribution::buffered_writes",
    "attribution::cgroups_that_live",
    "attribution::io_through_stacked",
    "attribution::parked_threads",
    "attribution::two_writers",
    "disk_bytes::deleted_data",
    "disk_bytes::on_btrfs",
    "escapes::",
    "failures::release_beside",
    "failures::release_works",
    "failures::throttles_end_with",
    "failures::throttles_lapse_when",
    "failures::usage_outlasts",
    "failures::without_the_controller",
    "limits::a_cgroup_is_protected_for",
    "limits::a_disk_iops_limit",
    "limits::a_disk_limit_that_is_cut",
    "limits::a_folder_on_a_partition",
    "limits::a_limit_holds_on_loopback",
    "limits::a_net_out_limit",
    "limits::one_limit_covers",
    "limits::one_request_of_8_mib",
    "limits::protected_work",
    "meter::a_daemon_in_a_pid_namespace",
    "meter::four_workflows",
    "neighbours::a_killed_task",
    "network_limits::a_flood_of_udp",
    "network_limits::a_new_child_cgroup",
    "network_limits::a_reply_that_waits",
    "network_limits::lookups_and_small",
    "network_limits::many_connections",
    "network_limits::neither_a_neighbour",
    "network_limits::nested_limits",
    "network_queues::",
    "owners::a_quota_that_is_changed",
    "owners::an_owner",
    "owners::somebody_elses",
    "paths::",
    "responses::what_cannot_be_timed",
    "sharing::",
    "tenants::a_caller_of_redis",
    "waits::a_server_is_timed",
    "waits::the_wait_for_a_quota",
];

const NEVER_IN_GUESTS: &[&str] = &[
    // They start tens of thousands of processes, which takes an emulated guest most of an hour.
    "agent::slow_",
    // An emulated guest cannot reach the rate of requests from which only some are timed.
    "responses::a_busy_servers",
];

/// One guest is enough for these. 6.1 differs most from this machine's kernel, and with systemd it has
/// hybrid cgroups.
const ONLY_ON_6_1: &[&str] = &[
    "a_deferring_service",
    "a_disk_limit_holds_for_writeback",
    "a_units_own_quota",
    "accuracy::fio",
    "accuracy::iperf3",
    "accuracy::waiting_for_a_cpu",
    "all_rows_add_up",
    "eviction::a_scan_is_blamed",
    "limits::a_cpu_limit_holds",
    "limits::a_disk_read_limit",
    "limits::a_net_in_limit",
    "neighbours::a_neighbour_is_not_held",
    "objects::the_subset_of_btf",
    "package::the_deb",
    "responses::a_request_counts",
    "tenants::a_role_of_postgresql",
    "the_guardian_outlives",
];
const ONLY_ON_6_12: &[&str] = &[
    "a_disk_limit_without_a_path",
    "a_socket_activated_service",
    "an_idle_host_shows",
    "audit::each_kind",
    "limits::a_disk_write_limit",
    "limits_hold_and_release",
    "memory::a_memory_limit_holds",
    "memory_and_pressure_come",
    "neighbours::a_neighbours_fsync",
    "owners::a_quota_that_is_set",
    "owners::a_quota_with_a_burst",
    "priority::a_hog_in_user_slice",
    "run_works_in_a_delegated_scope",
    "the_kernel_holds_a_container",
    "the_root_cgroup_is_never",
    "top_and_doctor",
    "volumes::a_limit_on_a_logical",
    "waits::a_deferring_workflow",
];

/// Parts of the names of the tests to skip in a guest.
pub fn skipped(kernel: Series, is_full: bool) -> Vec<&'static str> {
    let on_the_other = match kernel {
        Series::V6_1 => ONLY_ON_6_12,
        Series::V6_12 => ONLY_ON_6_1,
    };
    match is_full {
        true => NEVER_IN_GUESTS.to_vec(),
        false => [&["slow_"], NEVER_IN_GUESTS, ONLY_ON_THE_HOST, on_the_other].concat(),
    }
}

#[test]
fn a_systemd_test_is_not_skipped_for_sharing_its_modules_name_with_the_hosts() {
    let name = "network_limits::a_socket_activated_service_is_charged";
    assert!(!skipped(Series::V6_12, false).iter().any(|part| name.contains(part)));
}
