// What it takes to pause a database's process or thread in the middle of a long request.
//
// It may hold locks then. So each one that sleeps in a request is listed, and the agent lets the
// paused ones run while somebody waits.
#pragma once
#include "task_tag.h"
#include "tenant_limit.h"

enum { PAUSE_RING_BYTES = 1 << 19 };

// A request or a transaction is long after this time.
#define LONG_REQUEST_NS 100000000ULL
// Between two pauses a task gets at least this much CPU time, and so makes progress.
#define MIN_RUN_NS 200000ULL

struct {
    MAP_NUMBER(type, MAP_RINGBUF);
    MAP_NUMBER(max_entries, PAUSE_RING_BYTES);
} pause_events SEC(".maps");

MAP(sleepers, MAP_ARRAY, u32, struct sleeper, SLEEPERS, MAP_MMAPABLE);

INLINE void announce_pause(struct task_struct *task, const struct task_tag *tag, u64 kind)
{
    struct pause_event event = {kind, task->pid, with_tenant(tag->server, tag->tenant)};
    bpf_ringbuf_output(&pause_events, &event, sizeof(event), 0);
}

// Whether the task is to pause now. If so, it is not again before it has run for a moment.
INLINE bool take_pause(struct task_struct *task, struct task_tag *tag)
{
    u64 runtime = task->se.sum_exec_runtime;
    bool has_room = bpf_ringbuf_query(&pause_events, RINGBUF_UNREAD_BYTES) < PAUSE_RING_BYTES / 2;
    if (!has_room || runtime < tag->pause_after || !must_wait_for_limit(tag->tenant))
        return false;
    tag->pause_after = runtime + MIN_RUN_NS;
    return true;
}

// For each report of the scheduler: whether the task works on a long request of a limited tenant,
// for which nobody waits. A hop's request is never that, since the hop's other clients may wait.
INLINE bool is_in_long_request(struct task_struct *task, struct task_tag *tag)
{
    struct tenant *tenant = tag->is_direct ? limited_tenant(tag->tenant) : NULL;
    if (!tenant) {
        tag->began_at = 0;
        return false;
    }
    u64 now = bpf_ktime_get_ns();
    if (!tag->began_at)
        tag->began_at = now;
    return now > tag->began_at + LONG_REQUEST_NS && now > tenant->spared_until &&
           !(task->__state & (TASK_INTERRUPTIBLE | TASK_STOPPED | TASK_TRACED)) &&
           !(task->flags & PF_EXITING);
}

// Lists a task that leaves its CPU, if it `sleeps` in a request, or takes it off the list.
INLINE void note_sleep(struct task_struct *task, struct task_tag *tag, bool sleeps,
                       bool may_wait_for_lock)
{
    u32 thread = task->pid, index = thread % SLEEPERS;
    struct sleeper *sleeper = bpf_map_lookup_elem(&sleepers, &index);
    if (sleeper && sleeps)
        *sleeper = (struct sleeper){bpf_ktime_get_ns(), with_tenant(tag->server, tag->tenant),
                                    may_wait_for_lock, thread};
    else if (sleeper && tag->is_sleeper && sleeper->thread == thread)
        sleeper->since = 0;
    tag->is_sleeper = sleeps;
}
