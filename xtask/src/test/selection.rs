//! The end-to-end tests that guests leave out. An emulated guest takes about 15 seconds for
//! a test, so guests repeat only those whose outcome depends on the kernel's version.

use crate::vm::Series;

/// They test the daemons' own logic, or an interface that this machine's kernel has too.
const SAME_ON_EVERY_KERNEL: &[&str] = &[
    "accuracy::a_busy_disks",
    "accuracy::a_compiler_run",
    "accuracy::redis",
    "agent::a_probe_that_cannot_load",
    "agent::cgroups_",
    "agent::rules_and_known_layouts",
    "attribution::brief_connections",
    "attribution::parked_threads",
    "disk_bytes::deleted_data",
    "disk_bytes::on_btrfs",
    "escapes::attaching_a_process",
    "escapes::short_tasks",
    "failures::release_beside",
    "failures::throttles_end_with",
    "failures::throttles_lapse_when",
    "failures::usage_outlasts",
    "failures::without_the_controller",
    "limits::a_cgroup_is_protected_for",
    "limits::a_folder_on_a_partition",
    "limits::a_limit_holds_on_loopback",
    "limits::a_net_out_limit",
    "limits::one_limit_covers",
    "limits::protected_work",
    "neighbours::a_killed_task",
    "network_limits::",
    "network_queues::",
    "owners::a_quota_that_is_changed",
    "owners::an_owner",
    "owners::somebody_elses",
    "paths::",
    "responses::a_busy_servers",
    "responses::what_cannot_be_timed",
    "sharing::",
];

/// They start tens of thousands of processes, which takes an emulated guest most of an hour.
const NEVER_IN_GUESTS: &[&str] = &["agent::slow_"];

/// They test an interface that both guests have alike, or that 6.12 has as this machine's kernel does.
/// So one guest is enough, and 6.1 is the quicker one.
const ONLY_ON_6_1: &[&str] = &[
    "a_disk_limit_without_a_path",
    "accuracy::disk_operations",
    "accuracy::iperf3",
    "accuracy::waiting_for_a_cpu",
    "an_idle_host_shows",
    "attribution::a_moved_process",
    "attribution::cgroups_that_live",
    "attribution::io_through_stacked",
    "attribution::two_writers",
    "escapes::a_real_time_task",
    "eviction::a_scan_is_blamed",
    "limits::a_cpu_limit_holds",
    "limits::a_disk_read_limit",
    "limits::a_net_in_limit",
    "meter::a_daemon_in_a_pid_namespace",
    "meter::four_workflows",
    "owners::a_quota_with_a_burst",
    "package::the_deb",
    "responses::a_request_counts",
    "tenants::a_role_of_postgresql",
    "top_and_doctor",
    "waits::a_server_is_timed",
];
const ONLY_ON_6_12: &[&str] = &[
    "escapes::rsync",
    "failures::release_works",
    "limits::a_disk_iops_limit",
    "limits::a_disk_limit_that_is_cut",
    "limits::a_disk_write_limit",
    "limits::one_request_of_8_mib",
    "memory::a_memory_limit_holds",
    "tenants::a_caller_of_redis",
];

/// Parts of the names of the tests to skip in a guest.
pub fn skipped(kernel: Series, is_full: bool) -> Vec<&'static str> {
    let on_the_other = match kernel {
        Series::V6_1 => ONLY_ON_6_12,
        Series::V6_12 => ONLY_ON_6_1,
    };
    match is_full {
        true => NEVER_IN_GUESTS.to_vec(),
        false => [&["slow_"], SAME_ON_EVERY_KERNEL, on_the_other].concat(),
    }
}
