// Holds a PostgreSQL backend whose tenant is in debt, by stopping it until the agent continues it.
//
// A backend is one connection's own process, and its title tells whether it is in a transaction. So
// it is stopped as it reads a request outside one, when it holds no lock. That also works on Unix
// sockets, and for a client that sends before the backend waits, where no socket option would.
//
// A long request is stopped where it is, but never while it has an LWLock.
#pragma once
#include "pause.h"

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

// Stops the current task, if its tenant is in debt. The agent is told once it has stopped, so that
// it cannot continue it too early.
INLINE void stop_backend(struct task_struct *task, struct task_tag *tag, u8 kind)
{
    struct tenant *tenant = tenant_at(tag->tenant);
    if (!tenant || !tenant->may_pause || !take_pause(task, tag))
        return;
    tag->pause_kind = kind;
    tag->is_pausing = true;
    bpf_send_signal(SIGSTOP);
}

// The current task has read so many bytes from a socket.
INLINE void on_backend_read(struct task_struct *task, struct task_tag *tag, u32 bytes)
{
    // A backend that has read Terminate must not keep its connection slot. Under TLS it reads the
    // record's header first, and no other record is as short as that one or as close_notify.
    enum { TERMINATE = 5, TLS_HEADER = 5, MAX_TLS_TERMINATE = 29 };
    if (!tag->state_offset || !limited_tenant(tag->tenant))
        return;
    bool may_be_last = bytes <= (tag->has_read_header ? MAX_TLS_TERMINATE : TERMINATE);
    tag->has_read_header = bytes == TLS_HEADER;
    u32 state = backend_state(tag->state_offset);
    if (state == BACKEND_UNKNOWN)
        note_unheld(tag->tenant, UNHELD_NO_TITLE);
    // BEGIN is as short as that, and takes no lock. So the read after it stands in.
    bool follows_begin = tag->is_hold_put_off && state == BACKEND_IDLE_IN_TRANSACTION;
    tag->is_hold_put_off = state == BACKEND_IDLE && may_be_last;
    if (state != BACKEND_IDLE && !follows_begin)
        return;
    tag->began_at = 0;
    // A stopped backend would keep one of a pooler's connections from its other clients.
    if (!tag->is_direct)
        note_unheld(tag->tenant, UNHELD_HOP);
    else if (!tag->is_hold_put_off)
        stop_backend(task, tag, PAUSED_BEFORE_REQUEST);
}

// PostgreSQL holds off interrupts for as long as it has any LWLock, and while it commits.
INLINE bool may_have_lwlock(struct task_struct *task, const struct task_tag *tag)
{
    struct tenant *tenant = tenant_at(tag->tenant);
    u32 count = 0;
    return !tenant || !tenant->holdoff_at ||
           bpf_probe_read_user(&count, sizeof(count),
                               (void *)(task->mm->start_code + tenant->holdoff_at)) ||
           count;
}

// The scheduler has reported on the current task.
INLINE void on_backend_ran(struct task_struct *task, struct task_tag *tag)
{
    bool is_worker = !tag->state_offset;
    if (is_in_long_request(task, tag) && !may_have_lwlock(task, tag) &&
        (is_worker || backend_state(tag->state_offset) == BACKEND_ACTIVE))
        stop_backend(task, tag, PAUSED_IN_REQUEST);
}

// The current task leaves its CPU.
INLINE void on_backend_switch(struct task_struct *task, struct task_tag *tag)
{
    if (tag->is_pausing && (task->__state & (TASK_STOPPED | TASK_TRACED))) {
        tag->is_pausing = false;
        // The time that it is held does not make its request a long one.
        if (tag->pause_kind == PAUSED_BEFORE_REQUEST)
            tag->began_at = 0;
        announce_pause(task, tag, tag->pause_kind);
    }
    // Most sleeps are for the next request, which needs no look at the title.
    bool may_wait = is_asleep(task) && tag->state_offset && !tag->awaits_client;
    tag->awaits_client &= !is_asleep(task);
    u32 state = may_wait ? backend_state(tag->state_offset) : BACKEND_UNKNOWN;
    note_sleep(task, tag, state >= BACKEND_ACTIVE, state == BACKEND_WAITS_FOR_LOCK);
}
