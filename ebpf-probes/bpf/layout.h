// What the probes and their loader both read. The build fails if src/layout.rs disagrees.
#pragma once
#include "bpf.h"

// An owner is the ID of a v2 cgroup, or one of these.
#define OWNER_NONE 0ULL
#define OWNER_KERNEL (1ULL << 62)
#define OWNER_UNWATCHED (OWNER_KERNEL + 1) // all that is outside the scope
#define OWNER_V1 (1ULL << 63)              // set beside the ID of a v1 blkio cgroup

// Above its cgroup's bits, an owner may have the ID of a tenant of the server that runs there.
enum { CGROUP_BITS = 40, TENANT_BITS = 22 };

INLINE u32 tenant_in(u64 owner)
{
    return (owner >> CGROUP_BITS) % (1 << TENANT_BITS);
}

INLINE u64 cgroup_in(u64 owner)
{
    return owner % (1ULL << CGROUP_BITS);
}

INLINE u64 with_tenant(u64 cgroup, u32 tenant)
{
    return cgroup | (u64)tenant << CGROUP_BITS;
}

enum { SLOTS = 8192, MAX_SHARDS = 8, OVERFLOW_SLOT = 0, ROW_WIDTH = 8 };

struct key {
    u64 owner;
    u64 detail; // a device number or a direction, where the table needs one
};

// Set by the agent in the detail of a slot that it takes back, so that no key matches it.
#define SLOT_RETIRED (1ULL << 63)

#define HASH_FACTOR 0x9e3779b97f4a7c15ULL

// A hash of 24 bits.
INLINE u64 hash24(u64 word)
{
    return word * HASH_FACTOR >> 40;
}

// One cache line of counters. The probes add to them, and the agent swaps them for zero.
struct row {
    u64 counters[ROW_WIDTH];
};

// From CPU_MASK on there is a bit for each CPU that was allowed, in as many rows as that takes.
// CPU_QUEUED is the time that requests waited in their sockets for a thread that was busy.
enum { CPU_TIME, CPU_WAIT, CPU_THROTTLED, CPU_QUEUED, OOM_KILLS, CPU_MASK };

// Disk and network counters come in pairs: add the direction to the first of the pair.
enum { READ, WRITE };
enum { DISK_BYTES = 0, DISK_OPS = 2, DISK_LATENCY = 4, DISK_SERVICE = 6 };
// Bytes of buffered writes, which DISK_BYTES lacks. It falls when some are deleted unwritten.
enum { DISK_DIRTIED = 7 };
enum { OUT, IN };
enum {
    NET_BYTES = 0, // these two pairs leave out what is sent over loopback
    NET_PACKETS = 2,
    NET_DROPS = 4, // in both directions
    NET_LOOPBACK_PACKETS = 5,
    NET_LOOPBACK_BYTES = 6,
    NET_UNQUEUED_PACKETS
};

// The round trips of busy senders, in microseconds. They have a row for each shard.
enum { TRIPS, TRIP_TIME, TRIP_QUEUEING, TRIP_QUEUEING_SQUARED, LAST_QUEUEING };

enum { CALL_SLOTS = 8192 };
enum { CALL_CLIENT, CALL_SERVER };
// Set in the number of a connection whose other end is on this host.
#define CALL_IS_LOCAL 1ULL

struct call_end {
    u64 connection; // 0 while the slot is free
    u64 owner;
    u64 check; // shows whether the other two are from one writer
};

enum { SUB_BUCKETS = 16, OPEN_REQUESTS = 16384 };

// Beside its histogram a server has this row, which counts what did not end with a timed reply.
enum { OUTCOMES_ROW = 255 };
enum { UNTIMED_HTTP2, UNTIMED_PIPELINED, UNTIMED_STREAMED, UNTIMED_NOT_REQUESTS, UNANSWERED };

// A reply is over once its server has paused for this long.
#define REPLY_PAUSE_NS 250000000ULL
#define LONGEST_REQUEST_NS 60000000000ULL

struct open_request {
    u64 began_at; // 0 while there is none
    u64 owner;
    u64 replied_at;  // when the reply's last data left; 0 before its first
    u64 quiet_since; // when the client had all that the server has written; 0 until then
    u64 skipped;     // the requests and the replies after it that are not timed: see skipped.h
};

enum { BUCKETS = 16384, NO_BUCKET = 0, MAX_NESTING = 8, COST_SHIFT = 16, BURST_NS = 100000000 };

// A token bucket, kept as the time at which it will be full again.
struct bucket {
    u64 full_at;
    u64 cost;           // nanoseconds per byte, shifted left by COST_SHIFT
    u64 parent;         // the bucket of the enclosing workflow's limit
    u64 passed;         // bytes
    u64 waits;          // packets that found too few tokens
    u64 escaped_in;     // the last namespace in which a packet passed for want of a queue
    u64 bypass_full_at; // a second bucket, for the packets that cannot be queued
    u64 is_paced;       // whether it is empty after a pause, and not full
};

struct owner_buckets {
    u32 innermost[2]; // by direction
};

// The limits hold while the agent works, and packets are queued while it serves the queues.
enum { LIMIT_LEASE, QUEUE_LEASE, LEASES };

enum { FLOW_HASHES = 16384 };

// A TCP connection, or the local end of a UDP socket. Addresses and ports are as on the wire.
struct flow_key {
    u32 local[4];
    u32 remote[4];
    u16 local_port;
    u16 remote_port;
    u32 namespace;
    u64 protocol;
};

struct flow {
    u64 owner;
    u64 known_ancestor; // whose limits hold until the agent knows the owner
    u64 seen_at;
    u64 full_until; // set by the agent
};

enum { QUEUE_ASKED, QUEUE_GRANTED, QUEUE_DENIED };

struct namespace_state {
    u64 cookie; // never reused, unlike the inode number
    u64 asked_at;
    u64 needed_at;
    u64 queue; // the agent's answer
};

enum { MAX_COUNTER_MAPS = 64, MAX_COUNTER_MAPS_IN_CGROUP = 16, DAEMON_HINT_WORDS = 64 };

// The processes in one cgroup that have a counter map, and then zeros.
struct cgroup_daemons {
    u32 processes[MAX_COUNTER_MAPS_IN_CGROUP];
};

enum { CGROUP_CREATED, CGROUP_REMOVED, CGROUP_POPULATED, CGROUP_ENTERED };

// A new cgroup's name follows it.
struct cgroup_event {
    u64 kind;
    u64 id;
    u64 detail; // by kind: the parent, nothing, whether it is populated, or the process
};

enum {
    TASK_BLOCKED,
    TASK_ON_PAGE,
    TASK_KERNEL_ON_PAGE,
    TASK_KILLED_BLOCKED,
    TASK_KILLED_RUNNING,
    TASK_REAL_TIME,
    TASK_OF_ROOT,
};

struct task_report {
    u64 thread;
    u64 cgroup;
    u64 kind;
    u64 switches;
    u64 device;
    u8 name[16];
};

enum { SLOTS_PER_SET = 8 };

// A bio in flight: see in_flight.h.
struct in_flight_io {
    u64 owner;
    u64 queued_at;
    u32 device;
    u32 direction;
    u32 bytes;
    u32 weight;         // how many bios it stands for
    u64 metered_thread; // see metered_thread_of
};

struct in_flight_set {
    u64 bios[SLOTS_PER_SET]; // 0 where a slot is free
    struct in_flight_io ios[SLOTS_PER_SET];
};

// A tenant's ID is its index in the table, and above that the number of times it was reused.
enum { TENANTS = 4096, TENANTS_PER_SERVER = 2048, NO_TENANT = 0, OTHER_TENANTS = 1 };
enum { TENANT_LIMITS = 1024, LIMITS_PER_TENANT = 8, NO_LIMIT = 0, TENANT_TITLE_BYTES = 200 };

// What a tenant is known by, and so what the detail of its key is.
enum {
    TENANT_SESSION,  // a hash of the role and database in a PostgreSQL backend's title
    TENANT_PROCESS,  // a hash of the first word in the title of one of PostgreSQL's own processes
    TENANT_CGROUP,   // the caller's cgroup
    TENANT_UNLINKED, // the cgroup of a split server, which calls for somebody who is not known
    TENANT_ADDRESS,  // the caller's address, as in IPv6
    TENANT_NAMED,    // the agent's number for a workflow
};

// Why some of a tenant's requests cannot be held, as bits.
enum { UNHELD_UNIX = 1, UNHELD_TLS = 2, UNHELD_NO_TITLE = 4, UNHELD_HOP = 8 };

struct tenant_key {
    u64 server;
    u64 kind;
    u64 detail[2];
};

struct tenant {
    u64 id;             // 0 while it is free
    u64 spared_until;   // no process is paused in mid-request before then, since somebody waits
    u64 no_queue_until; // set while its server has no netfilter queue to hold its requests in
    u64 may_pause;  // set once the agent has made sure that it can continue the server's processes
    u64 holdoff_at; // where PostgreSQL has InterruptHoldoffCount, from the start of its code
    u64 unheld;
    u64 held_ns; // for a limit on its CPU. Only the agent uses it.
    u16 limits[LIMITS_PER_TENANT];
    struct tenant_key key;
    u8 title[TENANT_TITLE_BYTES];
};

// How a cgroup's server is split. One that has no entry is split if it is PostgreSQL.
enum { SPLIT_BY_TITLE, SPLIT_BY_CLIENT, SPLIT_OFF };
enum { SPLIT_HINTS = 1 << 15 };

struct split_state {
    u64 is_active;      // whether any server has been split
    u64 splits_clients; // whether any is split by client
    u64 changes;        // how often a split has changed
    u64 lease_end;      // when the limits on tenants lapse, unless the agent renews them
    // By the low bits of a cgroup's ID, whether it may have a split server. Others pay only for
    // this.
    u64 maybe_split[SPLIT_HINTS / 64];
};

enum { POINT_CPU, POINT_DISK_READ, POINT_DISK_WRITE, POINT_DISK_IOPS, POINT_NET_OUT, POINT_NET_IN };

// More is forgiven, so that work which could not be held does not shut its tenant out for long.
#define MAX_DEBT_NS 10000000000ULL

// A token bucket, kept as the time at which it will be full again.
struct tenant_limit {
    u64 full_at;
    u64 cost; // nanoseconds for each unit, shifted left by COST_SHIFT
    u64 burst_ns;
    u64 point;
    u64 device; // 0 is every device
    u64 used;
    u64 waits;
    u64 requests; // times that work could have been held
};

enum {
    PAUSED_BEFORE_REQUEST,
    PAUSED_IN_REQUEST,
    PAUSED_IS_ENDING,
    PAUSE_THREAD,
    PAUSED_GOT_NOTICE
};

struct pause_event {
    u64 kind;
    u64 thread;
    u64 owner;
};

enum { SLEEPERS = 4096 };

// A database's backend or thread that sleeps in the middle of a request.
struct sleeper {
    u64 since; // 0 while it is free
    u64 owner;
    u64 may_wait_for_lock;
    u64 thread;
};

// A connection whose requests may be held in a netfilter queue.
struct tenant_flow {
    u32 tenant;
    u32 state;
    u32 seq; // after the client's SYN or the server's last reply, whichever the state is from
};

enum { FLOW_IN_REQUEST, FLOW_BETWEEN_REQUESTS, FLOW_HELD, FLOW_OPENING };
