// CPU time and run-queue wait. Both are the scheduler's own figures, so they agree with cpu.stat
// and schedstat; timing switches with a clock is off by far more on short bursts.
#include "board.h"
#include "owner.h"
#include "table.h"

// When the probe was loaded, on the clock of task_struct.start_time. Set by the loader.
const volatile u64 loaded_at = 0;

struct wait_mark {
    u64 run_delay;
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

    struct thread_tally *tally = tally_of(task);
    if (tally) {
        tally->cpu_time = task->se.sum_exec_runtime;
        tally->cpu_wait = task->sched_info.run_delay;
    }
    return 0;
}

// Charges the task that leaves the CPU with the wait that came before this turn.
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
    mark->run_delay = run_delay;
    mark->set = true;

    struct row *row = waited ? row_of(owner, 0) : NULL;
    if (row)
        ATOMIC_ADD(row->counters[CPU_WAIT], waited);
    return 0;
}
