// The scheduler's reports of CPU time, for the threads of split servers.
#pragma once
#include "mysql_pause.h"
#include "pg_pause.h"
#include "pg_title.h"

// For how long after it is forked a PostgreSQL process may still turn out to be a tenant's.
#define MAX_STARTUP_NS 2000000000ULL

// PostgreSQL needs no set-up: its processes are tagged as they are found.
INLINE struct task_tag *tag_of_running(struct task_struct *task, u64 cgroup)
{
    if (!is_postgresql(task) || (task->flags & PF_KTHREAD) || cgroup == OWNER_NONE) {
        struct task_tag *tag = tag_if_any(task, cgroup);
        // A backend's child that runs another program keeps its tenant, but has no title.
        if (tag && tag->is_postgresql) {
            tag->is_postgresql = tag->is_session = false;
            tag->state_offset = 0;
        }
        return tag;
    }
    struct task_tag *tag = tag_of(task, cgroup, STORAGE_CREATE);
    struct split_state *state = state_of_splits();
    if (!tag || !state)
        return NULL;
    tag->is_postgresql = true;
    if (!may_be_split(cgroup)) {
        state->is_active = true;
        __sync_fetch_and_or(hint_word(state, cgroup), 1ULL << cgroup % 64);
    }
    if (tag->split_changes != (u32)state->changes) {
        tag->split_changes = state->changes;
        tag->is_identified = false;
    }
    if (task == bpf_get_current_task_btf() && needs_identifying(tag, task))
        identify(cgroup);
    return tag;
}

// Whether a later event may show whom the thread's work is for.
INLINE bool is_undecided(const struct task_tag *tag, struct task_struct *task)
{
    if ((task->flags & PF_EXITING) || tag->unsettled > MAX_UNSETTLED_NS)
        return false;
    bool sleeps = is_asleep(task);
    // One of the server's own processes may sleep for minutes before its title is read again.
    if (tag->is_postgresql)
        return !tag->is_identified && (task->flags & PF_FORKNOEXEC) &&
               !(tag->title_hash && sleeps) &&
               bpf_ktime_get_ns() < task->start_time + MAX_STARTUP_NS;
    return tag->has_written && !sleeps;
}

// Takes CPU time that the scheduler has reported, and returns how much is to be charged now.
INLINE u64 settle_reported(struct task_tag *tag, struct task_struct *task, u64 nanoseconds)
{
    ATOMIC_ADD(tag->unsettled, nanoseconds);
    if (tag->follows_sockets)
        tag->counted_at = bpf_ktime_get_ns();
    return is_undecided(tag, task) ? 0 : take_due(tag, 0);
}

// Whether it makes no difference to the thread's tenant when its time is charged.
INLINE bool has_steady_tenant(const struct task_tag *tag)
{
    return tag->is_identified && !tag->follows_sockets && !limited_tenant(tag->tenant);
}

// After the scheduler's report has been debited.
INLINE void pause_if_long(struct task_struct *task, struct task_tag *tag)
{
    if (task != bpf_get_current_task_btf())
        return;
    if (tag->is_session)
        on_backend_ran(task, tag);
    else if (tag->is_mysql)
        on_query_thread_ran(task, tag);
}
