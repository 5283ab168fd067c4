// The tenant that a server's thread works for.
//
// The scheduler reports a thread's CPU time only at ticks and switches, while an event loop changes
// tenants far more often. So each thread has a balance: the scheduler's figures are added to it,
// and whatever is charged to anybody is taken from it. The rows then add up to the scheduler's
// total.
#pragma once
#include "owner.h"
#include "tenant.h"

// Work whose tenant is not known yet is held back from the rows, up to this much.
#define MAX_UNSETTLED_NS 250000000LL

// The longest tick of the scheduler.
#define MAX_TICK_NS 10000000LL

// In `last_read`, when a thread has read for several tenants and written nothing since.
#define SEVERAL_TENANTS 0xffffffffU

struct task_tag {
    u64 server; // the cgroup in which all the rest was found
    s64 unsettled;
    u64 counted_at;  // since when it has run without the scheduler reporting it
    u64 woke_at;     // 0 while it sleeps
    u64 began_at;    // its request or transaction, while its tenant is limited
    u64 pause_after; // the CPU time before which it is not paused again
    u64 title_hash;  // of the title that was last read, and when
    u64 title_read_at;
    u64 leader_noted_at;
    u64 read_stamp; // of a backend's last read from its TCP client: see stamps.h
    u64 unanswered; // the socket that it has last read a request from
    u32 written_to; // and how much had been written to that by then
    u32 tenant;
    u32 last_tenant;   // the same, but kept while it sleeps
    u32 last_read;     // whose request it has read and has yet to pass on
    u32 read_to;       // how far it has read its TCP connection
    u32 split_changes; // as of when it was identified
    u16 state_offset;  // of the state in a PostgreSQL backend's title
    u8 pause_kind;
    bool was_read_empty; // the read that `last_read` is from
    bool is_hold_put_off;
    bool awaits_client; // its last read found nothing, and it has not slept since
    bool is_pausing;
    bool is_postgresql;
    bool is_mysql;
    bool is_identified; // by its title
    bool is_session;    // a backend or a parallel worker, and not one of the server's own processes
    bool is_sleeper;    // it is in the table of sleepers
    bool has_read_header; // its last read was as long as the header of a TLS record
    bool follows_sockets;
    bool has_written; // since its last read
    bool is_shared;   // it has worked for more than one tenant
    bool is_direct;   // its request came from the tenant, and not through a hop
};

MAP(task_tags, MAP_TASK_STORAGE, int, struct task_tag, 0, MAP_NO_PREALLOC);

// Until somebody wakes it, and not for a disk or in the freezer.
INLINE bool is_asleep(struct task_struct *task)
{
    return (task->__state & TASK_INTERRUPTIBLE) && !(task->jobctl & JOBCTL_TRAP_FREEZE);
}

// A task that has moved to another cgroup starts afresh.
INLINE struct task_tag *tag_of(struct task_struct *task, u64 cgroup, u64 flags)
{
    struct task_tag *tag = bpf_task_storage_get(&task_tags, task, NULL, flags);
    if (tag && tag->server != cgroup) {
        tag->server = cgroup;
        tag->tenant = tag->last_read = NO_TENANT;
        tag->is_identified = false;
    }
    return tag;
}

INLINE struct task_tag *tag_if_any(struct task_struct *task, u64 cgroup)
{
    return cgroup != OWNER_NONE && may_be_split(cgroup) ? tag_of(task, cgroup, 0) : NULL;
}

INLINE u64 owner_with_tag(u64 cgroup, const struct task_tag *tag)
{
    return tag ? with_tenant(cgroup, unless_void(tag->tenant)) : cgroup;
}

// The task's cgroup, with the tenant that it works for.
INLINE u64 owner_of_work(struct task_struct *task)
{
    u64 cgroup = owner_of_task(task);
    return owner_with_tag(cgroup, tag_if_any(task, cgroup));
}

// How long the current task has run since the scheduler last reported on it. The clock also counts
// steal time, which the scheduler leaves out, so no more than a tick is added to the last charge.
INLINE u64 unreported_time(struct task_tag *tag, u64 now)
{
    s64 elapsed = now > tag->counted_at ? (s64)(now - tag->counted_at) : 0;
    s64 most = MAX_TICK_NS + (tag->unsettled < 0 ? -tag->unsettled : 0);
    if (elapsed <= most)
        return elapsed;
    tag->counted_at = now - most;
    return most;
}

// Takes what is due from the balance. `unreported` is CPU time that the scheduler has yet to
// report.
INLINE u64 take_due(struct task_tag *tag, u64 unreported)
{
    s64 due = tag->unsettled + (s64)unreported;
    if (due <= 0)
        return 0;
    ATOMIC_ADD(tag->unsettled, -due);
    return due;
}
