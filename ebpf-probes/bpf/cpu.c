// CPU time and run-queue wait. Both are the scheduler's own figures, so they agree with cpu.stat
// and schedstat; timing switches with a clock is off by far more on short bursts.
#include "board.h"
#include "owner.h"
#include "table.h"

// When the probe was loaded, on the clock of task_struct.start_time. Set by the loader.
const volatile u64 loaded_at = 0;

enum { MAX_GROUP_DEPTH = 8 };

struct wait_mark {
    u64 run_delay;
    u32 throttlings;
    bool set;
};

MAP(wait_marks, MAP_TASK_STORAGE, int, struct wait_mark, 0, MAP_NO_PREALLOC);

// The task is not always the current one: a wake-up may update the clock of another CPU.
SEC("tp_btf/sched_stat_runtime")
int cpu_ran(const u64 *args)
{
    struct task_struct *task = (struct task_struct *)args[0];
    struct row *row = row_of(owner_of_task(task), 0);
    if (!row)
        return 0;
    ATOMIC_ADD(row->counters[CPU_TIME], args[1]);
    row->counters[CPU_MARKS] |= task->cpus_mask.bits[0];

    struct thread_tally *tally = tally_of(task);
    if (tally) {
        tally->cpu_time = task->se.sum_exec_runtime;
        tally->cpu_wait = task->sched_info.run_delay;
    }
    return 0;
}

// Grows whenever a period ends in which a quota over this task, anybody's, has run out.
INLINE u32 throttlings_of(struct task_struct *task)
{
    if (!FIELD_EXISTS(struct cfs_bandwidth, nr_throttled))
        return 0;
    u32 count = 0;
    struct task_group *group = task->sched_task_group;
    for (int depth = 0; depth < MAX_GROUP_DEPTH && group; depth++) {
        count += group->cfs_bandwidth.nr_throttled;
        group = group->parent;
    }
    return count;
}

// Charges the task that leaves the CPU with the wait that came before this turn. A wait for a
// quota counts as one for a CPU in the scheduler's figure, so it is marked.
SEC("tp_btf/sched_switch")
int cpu_waited(const u64 *args)
{
    struct task_struct *task = (struct task_struct *)args[1];
    bool idle = task->pid == 0;
    u64 owner = idle ? OWNER_NONE : owner_of_task(task);
    if (owner == OWNER_NONE)
        return 0;
    struct thread_tally *tally = tally_of(task);
    if (tally)
        ATOMIC_ADD(tally->events, 1);
    struct wait_mark *mark = bpf_task_storage_get(&wait_marks, task, NULL, STORAGE_CREATE);
    if (!mark)
        return 0;

    u64 run_delay = task->sched_info.run_delay;
    bool predates_probe = !mark->set && task->start_time < loaded_at;
    u64 waited = predates_probe ? 0 : run_delay - mark->run_delay;
    u32 throttlings = throttlings_of(task);
    bool was_throttled = mark->set && throttlings != mark->throttlings;
    *mark = (struct wait_mark){run_delay, throttlings, true};

    struct row *row = waited ? row_of(owner, 0) : NULL;
    if (row)
        ATOMIC_ADD(row->counters[CPU_WAIT], waited);
    if (row && was_throttled)
        ATOMIC_ADD(row->counters[CPU_THROTTLED], waited);
    return 0;
}
