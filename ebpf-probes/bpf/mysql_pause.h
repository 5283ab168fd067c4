// Has the agent freeze a thread of MySQL or MariaDB in a long query.
//
// Only these are known to give a query a thread of its own. In any other server, a thread that has
// run for long on one request may be an event loop that everybody waits for.
#pragma once
#include "pause.h"

INLINE bool is_mysql_thread(struct task_struct *task)
{
    u64 name = *(const u64 *)task->group_leader->comm;
    return task->pid != task->tgid &&
           (name == word_of("mariadbd") || name << 8 == word_of("\0mysqld"));
}

// The scheduler has reported on the current task.
INLINE void on_query_thread_ran(struct task_struct *task, struct task_tag *tag)
{
    if (is_in_long_request(task, tag) && take_pause(task, tag))
        announce_pause(task, tag, PAUSE_THREAD);
}

// The current task has read from a client's socket, to which so much has been written.
INLINE void note_query(struct task_tag *tag, struct sock *socket, u32 bytes, u32 written_to)
{
    if (tag->is_mysql && bytes) {
        tag->unanswered = address_of(socket);
        tag->written_to = written_to;
    }
}

// COM_QUIT gets no reply, but a close. And before Linux 6.3, only the socket shows a reply.
INLINE bool is_in_query(const struct task_tag *tag)
{
    u8 state = 0;
    u32 written_to = 0;
    READ_FIELD(state, struct sock_common, tag->unanswered, skc_state);
    if (tag->written_to)
        READ_FIELD(written_to, struct tcp_sock, tag->unanswered, write_seq);
    return state == TCP_ESTABLISHED && written_to == tag->written_to;
}

// The current task leaves its CPU. Nothing tells a wait for a lock from another sleep.
INLINE void on_query_thread_switch(struct task_struct *task, struct task_tag *tag)
{
    if (tag->unanswered && !is_in_query(tag))
        tag->unanswered = 0;
    note_sleep(task, tag, tag->unanswered && is_asleep(task), true);
}
