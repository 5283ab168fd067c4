// Holds a PostgreSQL backend whose tenant is in debt, by stopping it until the agent continues it.
//
// A backend is one connection's own process, and its title tells whether it is in a transaction. So
// it is stopped as it reads a request outside one, when it holds no lock. That also works on Unix
// sockets, and for a client that sends before the backend waits, where no socket option would.
//
// A long request is stopped where it is. It may hold locks then, so each backend that sleeps in a
// request is listed, and the agent lets the stopped ones run while somebody waits.
#pragma once
#include "task_tag.h"
#include "tenant_limit.h"

enum { PAUSE_RING_BYTES = 1 << 19 };

// A request or a transaction is long after this time.
#define LONG_REQUEST_NS 100000000ULL
// A backend that is continued gets at least this much CPU time, in which it lets go of any LWLock.
#define MIN_RUN_NS 200000ULL

struct {
    MAP_NUMBER(type, MAP_RINGBUF);
    MAP_NUMBER(max_entries, PAUSE_RING_BYTES);
} pause_events SEC(".maps");

MAP(sleepers, MAP_ARRAY, u32, struct sleeper, SLEEPERS, MAP_MMAPABLE);

enum backend_state {
    BACKEND_UNKNOWN, // update_process_title is off
    BACKEND_IDLE,    // and in no transaction
    BACKEND_IDLE_IN_TRANSACTION,
    BACKEND_ACTIVE,
    BACKEND_WAITS_FOR_LOCK,
};

// Of the current task, whose title has its state at `offset`.
// Not static: the verifier then checks it once.
__attribute__((noinline)) u32 backend_state(u32 offset)
{
    enum { STATE_BYTES = 64 };
    u8 state[STATE_BYTES] = {};
    u64 address = bpf_get_current_task_btf()->mm->arg_start + offset;
    long size = bpf_probe_read_user_str(state, sizeof(state), (void *)address);
    if (size <= 1)
        return BACKEND_UNKNOWN;
    if (state[0] == 'i' && state[1] == 'd')
        return state[4] ? BACKEND_IDLE_IN_TRANSACTION : BACKEND_IDLE;
    // Commands are in capitals, and " waiting" follows one that waits for a lock.
    u64 last = size - 2;
    asm volatile("" : "+r"(last));
    return state[last % STATE_BYTES] == 'g' ? BACKEND_WAITS_FOR_LOCK : BACKEND_ACTIVE;
}

INLINE void announce_pause(struct task_struct *task, const struct task_tag *tag, u64 kind)
{
    struct pause_event event = {kind, task->tgid, with_tenant(tag->server, tag->tenant)};
    bpf_ringbuf_output(&pause_events, &event, sizeof(event), 0);
}

// Stops the current task. The agent is told once it has stopped, so that it cannot continue it early.
INLINE void pause(struct task_struct *task, struct task_tag *tag, const struct tenant *tenant,
                  u8 kind)
{
    u64 runtime = task->se.sum_exec_runtime;
    bool has_room = bpf_ringbuf_query(&pause_events, RINGBUF_UNREAD_BYTES) < PAUSE_RING_BYTES / 2;
    if (!tenant->may_pause || !has_room || runtime < tag->pause_after || !is_in_debt(tag->tenant))
        return;
    tag->pause_kind = kind;
    tag->pause_after = runtime + MIN_RUN_NS;
    tag->is_pausing = true;
    bpf_send_signal(SIGSTOP);
}

// The current task has read so many bytes from a socket.
INLINE void on_backend_read(struct task_struct *task, struct task_tag *tag, u32 bytes)
{
    // A backend that has read Terminate must not keep its connection slot. Under TLS it reads the
    // record's header first, and no other record is as short as that one or as close_notify.
    enum { TERMINATE = 5, TLS_HEADER = 5, MAX_TLS_TERMINATE = 29 };
    struct tenant *tenant = tag->state_offset ? limited_tenant(tag->tenant) : NULL;
    if (!tenant)
        return;
    bool may_be_last = bytes <= (tag->has_read_header ? MAX_TLS_TERMINATE : TERMINATE);
    tag->has_read_header = bytes == TLS_HEADER;
    u32 state = backend_state(tag->state_offset);
    if (state == BACKEND_UNKNOWN)
        note_unheld(tag->tenant, UNHELD_NO_TITLE);
    if (state != BACKEND_IDLE)
        return;
    tag->began_at = 0;
    // A stopped backend would keep one of a pooler's connections from its other clients.
    if (!tag->is_direct)
        note_unheld(tag->tenant, UNHELD_HOP);
    else if (!may_be_last)
        pause(task, tag, tenant, PAUSED_BEFORE_REQUEST);
}

// The scheduler has reported on the current task.
INLINE void on_backend_ran(struct task_struct *task, struct task_tag *tag)
{
    struct tenant *tenant = tag->is_direct ? limited_tenant(tag->tenant) : NULL;
    if (!tenant) {
        tag->began_at = 0;
        return;
    }
    u64 now = bpf_ktime_get_ns();
    if (!tag->began_at)
        tag->began_at = now;
    if (now < tag->began_at + LONG_REQUEST_NS || now < tenant->spared_until ||
        (task->__state & (TASK_INTERRUPTIBLE | TASK_STOPPED)) || (task->flags & PF_EXITING))
        return;
    bool is_worker = !tag->state_offset;
    if (is_worker || backend_state(tag->state_offset) == BACKEND_ACTIVE)
        pause(task, tag, tenant, PAUSED_IN_REQUEST);
}

INLINE struct sleeper *sleeper_of(struct task_struct *task)
{
    u32 index = (u32)task->pid % SLEEPERS;
    return bpf_map_lookup_elem(&sleepers, &index);
}

// The current task leaves its CPU.
INLINE void on_backend_switch(struct task_struct *task, struct task_tag *tag)
{
    u32 task_state = task->__state;
    struct sleeper *sleeper = sleeper_of(task);
    if (tag->is_sleeper && sleeper && sleeper->thread == (u32)task->pid)
        sleeper->since = 0;
    tag->is_sleeper = false;

    if (tag->is_pausing && (task_state & TASK_STOPPED)) {
        tag->is_pausing = false;
        // The time that it is held does not make its request a long one.
        if (tag->pause_kind == PAUSED_BEFORE_REQUEST)
            tag->began_at = 0;
        announce_pause(task, tag, tag->pause_kind);
    }
    u32 state = task_state & TASK_INTERRUPTIBLE && tag->state_offset
                    ? backend_state(tag->state_offset)
                    : BACKEND_UNKNOWN;
    if (sleeper && state >= BACKEND_ACTIVE) {
        *sleeper = (struct sleeper){bpf_ktime_get_ns(), with_tenant(tag->server, tag->tenant),
                                    state == BACKEND_WAITS_FOR_LOCK, (u32)task->pid};
        tag->is_sleeper = true;
    }
}
