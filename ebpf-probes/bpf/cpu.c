// CPU time and run-queue wait. Both are the scheduler's own figures, so they agree with cpu.stat
// and schedstat; timing switches with a clock is off by far more on short bursts.
#include "counter_map.h"
#include "owner.h"
#include "server_cpu.h"
#include "table.h"

// When the probe was loaded, on the clock of task_struct.start_time. Set by the loader.
const volatile u64 loaded_at = 0;

// How many words a mask of all possible CPUs has. Set by the loader.
const volatile u32 mask_words = 1;

enum { MAX_GROUP_DEPTH = 8, MAX_MASK_WORDS = 8192 / 64 };

// The time of tasks outside the scope, in a row for each CPU. The loader sets the size.
MAP(unwatched, MAP_ARRAY, u32, struct row, 1, MAP_MMAPABLE);

struct last_wait {
    u64 run_delay;
    u32 throttlings;
    bool set;
};

MAP(last_waits, MAP_TASK_STORAGE, int, struct last_wait, 0, MAP_NO_PREALLOC);

// Notes the CPUs in one word, after the first, of the mask at this address.
// Not static: the verifier then checks it once, not once for each turn of the caller's loop.
__attribute__((noinline)) int add_cpu_mask(u64 owner, u64 mask, u64 word)
{
    u64 bits = 0, counter = CPU_MASK + word;
    bpf_probe_read_kernel(&bits, sizeof(bits), (void *)(mask + word * sizeof(bits)));
    struct row *row = bits ? row_of(owner, counter / ROW_WIDTH) : NULL;
    if (row)
        row->counters[counter % ROW_WIDTH] |= bits;
    return 0;
}

INLINE void count_unwatched(struct task_struct *task, u64 nanoseconds)
{
    u32 cpu = task->thread_info.cpu;
    struct row *row = bpf_map_lookup_elem(&unwatched, &cpu);
    bool idle = task->pid == 0;
    if (row && !idle)
        ATOMIC_ADD(row->counters[CPU_TIME], nanoseconds);
}

// The task is not always the current one: a wake-up may update the clock of another CPU.
SEC("tp_btf/sched_stat_runtime")
int cpu_ran(const u64 *args)
{
    struct task_struct *task = (struct task_struct *)args[0];
    u64 cgroup = owner_of_task(task);
    struct task_tag *tag = tag_of_running(task, cgroup);
    u64 owner = owner_with_tag(cgroup, tag);
    struct row *row = row_of(owner, 0);
    if (!row) {
        count_unwatched(task, args[1]);
        return 0;
    }
    u64 time = tag ? settle_reported(tag, task, args[1]) : args[1];
    ATOMIC_ADD(row->counters[CPU_TIME], time);
    debit(owner, POINT_CPU, 0, time);
    if (tag)
        pause_if_long(task, tag);

    row->counters[CPU_MASK] |= task->cpus_mask.bits[0];
    u64 mask = mask_words > 1 ? address_of(&task->cpus_mask) : 0;
    for (u32 word = 1; word < mask_words && word < MAX_MASK_WORDS; word++)
        add_cpu_mask(owner, mask, word);

    struct thread_counters *counters = counters_of(task);
    if (counters) {
        counters->cpu_time = task->se.sum_exec_runtime;
        counters->cpu_wait = task->sched_info.run_delay;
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
    on_switch_in((struct task_struct *)args[2]);
    if (owner == OWNER_NONE)
        return 0;
    struct task_tag *tag = tag_if_any(task, owner);
    if (tag)
        on_switch_out(task, tag);
    owner = owner_with_tag(owner, tag);
    struct thread_counters *counters = counters_of(task);
    if (counters)
        ATOMIC_ADD(counters->events, 1);
    struct last_wait *last = bpf_task_storage_get(&last_waits, task, NULL, STORAGE_CREATE);
    if (!last)
        return 0;

    u64 run_delay = task->sched_info.run_delay;
    bool predates_probe = !last->set && task->start_time < loaded_at;
    u64 waited = predates_probe ? 0 : run_delay - last->run_delay;
    u32 throttlings = throttlings_of(task);
    bool was_throttled = last->set && throttlings != last->throttlings;
    *last = (struct last_wait){run_delay, throttlings, true};

    struct row *row = waited ? row_of(owner, 0) : NULL;
    if (row)
        ATOMIC_ADD(row->counters[CPU_WAIT], waited);
    if (row && was_throttled)
        ATOMIC_ADD(row->counters[CPU_THROTTLED], waited);
    return 0;
}

// A cgroup's own count of OOM kills often goes with the cgroup, a moment after the kill. The OOM
// killer's tracepoint names its victim only by a number on older kernels.
SEC("tp_btf/sched_process_exit")
int process_exited(const u64 *args)
{
    struct task_struct *task = (struct task_struct *)args[0];
    if (task->pid != task->tgid || !task->signal->oom_mm)
        return 0;
    struct row *row = row_of(owner_of_work(task), 0);
    if (row)
        ATOMIC_ADD(row->counters[OOM_KILLS], 1);
    return 0;
}
