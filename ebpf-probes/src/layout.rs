//! The Rust side of `bpf/layout.h`. The build script turns `FACTS` into static assertions for
//! clang, so the two cannot drift apart.

macro_rules! mirror {
    ($(const $constant:ident: $kind:ty = $value:expr;)*
     $(struct $name:ident as $c_name:literal { $($field:ident: $type:ty,)* })*) => {
        $(pub const $constant: $kind = $value;)*
        $(
            #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
            #[repr(C)]
            pub struct $name { $(pub $field: $type,)* }
        )*

        /// C expressions, each with the value that Rust relies on.
        #[allow(dead_code, reason = "only the build script reads it")]
        pub const FACTS: &[(&str, u64)] = &[
            $((stringify!($constant), $constant as u64),)*
            $(
                (concat!("sizeof(struct ", $c_name, ")"), size_of::<$name>() as u64),
                $((
                    concat!("__builtin_offsetof(struct ", $c_name, ", ", stringify!($field), ")"),
                    std::mem::offset_of!($name, $field) as u64,
                ),)*
            )*
        ];
    };
}

mirror! {
    const OWNER_NONE: u64 = 0;
    const OWNER_KERNEL: u64 = 1 << 62;
    const OWNER_UNWATCHED: u64 = OWNER_KERNEL + 1;
    const OWNER_V1: u64 = 1 << 63;

    const CGROUP_BITS: u32 = 40;
    const TENANT_BITS: u32 = 22;

    const SLOTS: usize = 8192;
    // More shards would spare a large host some shared cache lines, at 2 MiB each.
    const MAX_SHARDS: usize = 8;
    const OVERFLOW_SLOT: usize = 0;
    const ROW_WIDTH: usize = 8;
    const SLOT_RETIRED: u64 = 1 << 63;

    const CPU_TIME: usize = 0;
    const CPU_WAIT: usize = 1;
    const CPU_THROTTLED: usize = 2;
    const CPU_QUEUED: usize = 3;
    const OOM_KILLS: usize = 4;
    const CPU_MASK: usize = 5;
    const READ: usize = 0;
    const WRITE: usize = 1;
    const DISK_BYTES: usize = 0;
    const DISK_OPS: usize = 2;
    const DISK_LATENCY: usize = 4;
    const DISK_SERVICE: usize = 6;
    const DISK_DIRTIED: usize = 7;
    const OUT: usize = 0;
    const IN: usize = 1;
    const NET_BYTES: usize = 0;
    const NET_PACKETS: usize = 2;
    const NET_DROPS: usize = 4;
    const NET_LOOPBACK_PACKETS: usize = 5;
    const NET_LOOPBACK_BYTES: usize = 6;
    const NET_UNQUEUED_PACKETS: usize = 7;
    const TRIPS: usize = 0;
    const TRIP_TIME: usize = 1;
    const TRIP_QUEUEING: usize = 2;
    const TRIP_QUEUEING_SQUARED: usize = 3;
    const CALL_SERVER: usize = 1;
    const CALL_IS_LOCAL: u64 = 1;
    const SUB_BUCKETS: u64 = 16;
    const OPEN_REQUESTS: usize = 16384;
    const OUTCOMES_ROW: u64 = 255;
    const UNTIMED_HTTP2: usize = 0;
    const UNTIMED_PIPELINED: usize = 1;
    const UNTIMED_STREAMED: usize = 2;
    const UNTIMED_NOT_REQUESTS: usize = 3;
    const UNANSWERED: usize = 4;
    const REPLY_PAUSE_NS: u64 = 250_000_000;
    const LONGEST_REQUEST_NS: u64 = 60_000_000_000;

    const BUCKETS: usize = 16384;
    const NO_BUCKET: u32 = 0;
    const MAX_NESTING: usize = 8;
    const COST_SHIFT: u32 = 16;
    const BURST_NS: u64 = 100_000_000;
    const LIMIT_LEASE: usize = 0;
    const QUEUE_LEASE: usize = 1;
    const QUEUE_ASKED: u64 = 0;
    const QUEUE_GRANTED: u64 = 1;
    const QUEUE_DENIED: u64 = 2;
    const FLOW_HASHES: usize = 16384;
    const HASH_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

    const MAX_COUNTER_MAPS: usize = 64;
    const MAX_COUNTER_MAPS_IN_CGROUP: usize = 16;
    const DAEMON_HINT_WORDS: usize = 64;

    const CGROUP_CREATED: u64 = 0;
    const CGROUP_POPULATED: u64 = 2;
    const CGROUP_ENTERED: u64 = 3;

    const TASK_ON_PAGE: u64 = 1;
    const TASK_KERNEL_ON_PAGE: u64 = 2;
    const TASK_KILLED_BLOCKED: u64 = 3;
    const TASK_KILLED_RUNNING: u64 = 4;
    const TASK_REAL_TIME: u64 = 5;
    const TASK_OF_ROOT: u64 = 6;

    const SLOTS_PER_SET: usize = 8;

    const TENANTS: usize = 4096;
    const TENANTS_PER_SERVER: usize = 2048;
    const OTHER_TENANTS: u32 = 1;
    const TENANT_LIMITS: usize = 1024;
    const LIMITS_PER_TENANT: usize = 8;
    const NO_LIMIT: u16 = 0;
    const TENANT_TITLE_BYTES: usize = 200;
    const MAX_DEBT_NS: u64 = 10_000_000_000;
    const TENANT_SESSION: u64 = 0;
    const TENANT_PROCESS: u64 = 1;
    const TENANT_CGROUP: u64 = 2;
    const TENANT_UNLINKED: u64 = 3;
    const TENANT_ADDRESS: u64 = 4;
    const TENANT_NAMED: u64 = 5;
    const UNHELD_UNIX: u64 = 1;
    const UNHELD_TLS: u64 = 2;
    const UNHELD_NO_TITLE: u64 = 4;
    const UNHELD_HOP: u64 = 8;
    const SPLIT_BY_CLIENT: u32 = 1;
    const SPLIT_OFF: u32 = 2;
    const SPLIT_HINTS: usize = 1 << 15;
    const POINT_CPU: u64 = 0;
    const POINT_DISK_READ: u64 = 1;
    const POINT_DISK_WRITE: u64 = 2;
    const POINT_DISK_IOPS: u64 = 3;
    const POINT_NET_OUT: u64 = 4;
    const POINT_NET_IN: u64 = 5;
    const PAUSED_IN_REQUEST: u64 = 1;
    const PAUSED_IS_ENDING: u64 = 2;
    const PAUSED_GOT_NOTICE: u64 = 4;
    const PAUSE_THREAD: u64 = 3;
    const SLEEPERS: usize = 4096;
    const FLOW_IN_REQUEST: u32 = 0;
    const FLOW_HELD: u32 = 2;

    struct Key as "key" {
        owner: u64,
        detail: u64,
    }

    struct OpenRequest as "open_request" {
        began_at: u64,
        owner: u64,
        replied_at: u64,
        quiet_since: u64,
        skipped: u64,
    }

    struct CallEnd as "call_end" {
        connection: u64,
        owner: u64,
        check: u64,
    }

    struct Row as "row" {
        counters: [u64; ROW_WIDTH],
    }

    struct Bucket as "bucket" {
        full_at: u64,
        cost: u64,
        parent: u64,
        passed: u64,
        waits: u64,
        escaped_in: u64,
        bypass_full_at: u64,
        is_paced: u64,
    }

    struct OwnerBuckets as "owner_buckets" {
        innermost: [u32; 2],
    }

    struct FlowKey as "flow_key" {
        local: [u32; 4],
        remote: [u32; 4],
        local_port: u16,
        remote_port: u16,
        namespace: u32,
        protocol: u64,
    }

    struct Flow as "flow" {
        owner: u64,
        known_ancestor: u64,
        seen_at: u64,
        full_until: u64,
    }

    struct NamespaceState as "namespace_state" {
        cookie: u64,
        asked_at: u64,
        needed_at: u64,
        queue: u64,
    }

    struct CgroupEvent as "cgroup_event" {
        kind: u64,
        id: u64,
        detail: u64,
    }

    struct TaskReport as "task_report" {
        thread: u64,
        cgroup: u64,
        kind: u64,
        switches: u64,
        device: u64,
        name: [u8; 16],
    }

    struct TenantKey as "tenant_key" {
        server: u64,
        kind: u64,
        detail: [u64; 2],
    }

    struct Tenant as "tenant" {
        id: u64,
        spared_until: u64,
        no_queue_until: u64,
        may_pause: u64,
        holdoff_at: u64,
        unheld: u64,
        held_ns: u64,
        limits: [u16; LIMITS_PER_TENANT],
        key: TenantKey,
        title: [u64; TENANT_TITLE_BYTES / 8],
    }

    struct SplitState as "split_state" {
        is_active: u64,
        splits_clients: u64,
        changes: u64,
        lease_end: u64,
        maybe_split: [u64; SPLIT_HINTS / 64],
    }

    struct TenantLimit as "tenant_limit" {
        full_at: u64,
        cost: u64,
        burst_ns: u64,
        point: u64,
        device: u64,
        used: u64,
        waits: u64,
        requests: u64,
    }

    struct PauseEvent as "pause_event" {
        kind: u64,
        thread: u64,
        owner: u64,
    }

    struct Sleeper as "sleeper" {
        since: u64,
        owner: u64,
        may_wait_for_lock: u64,
        thread: u64,
    }

    struct TenantFlow as "tenant_flow" {
        tenant: u32,
        state: u32,
        seq: u32,
    }

    struct InFlightIo as "in_flight_io" {
        owner: u64,
        queued_at: u64,
        device: u32,
        direction: u32,
        bytes: u32,
        weight: u32,
        metered_thread: u64,
    }

    struct InFlightSet as "in_flight_set" {
        bios: [u64; SLOTS_PER_SET],
        ios: [InFlightIo; SLOTS_PER_SET],
    }
}
