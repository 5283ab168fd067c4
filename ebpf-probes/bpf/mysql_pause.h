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

// The current task leaves its CPU. Nothing tells a wait for a lock from another sleep.
INLINE void on_query_thread_switch(struct task_struct *task, struct task_tag *tag)
{
    note_sleep(task, tag, tag->is_in_request && is_asleep(task), true);
}
