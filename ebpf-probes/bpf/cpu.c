// CPU time and run-queue wait. Both are the scheduler's own totals for each task, so they agree
// with cpu.stat and schedstat; timing switches with a clock is off by far more on short bursts.
//
// Since they are totals, most of a busy task's events can be skipped, and nothing is lost.
#include "counter_map.h"
#include "owner.h"
#include "server_cpu.h"
#include "stamps.h"
#include "table.h"

// When the probe was loaded, on the clock of task_struct.start_time. Set by the loader.
const volatile u64 loaded_at = 0;

// How many words a mask of all possible CPUs has. Set by the loader.
const volatile u32 mask_words = 1;

enum { MAX_GROUP_DEPTH = 8, MAX_MASK_WORDS = 8192 / 64 };

// The time of tasks outside the scope, in a row for each CPU. The loader sets the size.
MAP(unwatched, MAP_ARRAY, u32, struct row, 1, MAP_MMAPABLE);

// A task's totals, as far as they have been charged.
struct charged {
    u64 runtime;
    u64 run_delay;
    u32 throttlings;
    bool is_set;
};

MAP(charged_totals, MAP_TASK_STORAGE, int, struct charged, 0, MAP_NO_PREALLOC);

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

// It changes with each 262 us that the task runs or waits, and each 17 ms of the clock.
INLINE u64 stamp_of(struct task_struct *task)
{
    enum { USE_SHIFT = 18, PID_BITS = 22 };
    u64 use = task->se.sum_exec_runtime + task->sched_info.run_delay;
    return ((use >> USE_SHIFT) + coarse_time_of(task)) << PID_BITS | task->pid;
}

// What the task has used and waited since it was last charged.
struct use {
    u64 time;
    u64 wait;
    bool was_throttled;
};

// `reported` is the time in this event.
INLINE struct use take_use(struct task_struct *task, struct charged *charged, u64 reported)
{
    struct charged now = {task->se.sum_exec_runtime, task->sched_info.run_delay,
                          throttlings_of(task), true};
    if (!charged->is_set && task->start_time < loaded_at)
        *charged = (struct charged){now.runtime - reported, now.run_delay, 0, false};
    struct use use = {now.runtime - charged->runtime, now.run_delay - charged->run_delay,
                      charged->is_set && now.throttlings != charged->throttlings};
    *charged = now;
    return use;
}

INLINE void note_cpus(struct task_struct *task, u64 owner, struct row *row)
{
    row->counters[CPU_MASK] |= task->cpus_mask.bits[0];
    u64 mask = mask_words > 1 ? address_of(&task->cpus_mask) : 0;
    for (u32 word = 1; word < mask_words && word < MAX_MASK_WORDS; word++)
        add_cpu_mask(owner, mask, word);
}

// Says whether the task's next events may be skipped.
INLINE bool charge_task(struct task_struct *task, u64 reported)
{
    struct charged *charged = bpf_task_storage_get(&charged_totals, task, NULL, STORAGE_CREATE);
    if (!charged)
        return false;
    struct use use = take_use(task, charged, reported);
    u64 cgroup = owner_of_task(task);
    struct task_tag *tag = tag_of_running(task, cgroup);
    u64 owner = owner_with_tag(cgroup, tag);
    struct row *row = row_of(owner, 0);
    if (!row) {
        count_unwatched(task, use.time);
        return true;
    }
    u64 time = tag ? settle_reported(tag, task, use.time) : use.time;
    ATOMIC_ADD(row->counters[CPU_TIME], time);
    ATOMIC_ADD(row->counters[CPU_WAIT], use.wait);
    // A wait for a quota counts as one for a CPU in the scheduler's figure, so it is marked.
    if (use.was_throttled)
        ATOMIC_ADD(row->counters[CPU_THROTTLED], use.wait);
    debit(owner, POINT_CPU, 0, time);
    if (tag)
        pause_if_long(task, tag);
    note_cpus(task, owner, row);
    return !tag || has_steady_tenant(tag);
}

// The task is not always the current one: a wake-up may update the clock of another CPU.
SEC("tp_btf/sched_stat_runtime")
int cpu_ran(const u64 *args)
{
    struct task_struct *task = (struct task_struct *)args[0];
    struct thread_counters *counters = counters_of(task);
    if (counters && owner_of_task(task) != OWNER_NONE) {
        counters->cpu_time = task->se.sum_exec_runtime;
        counters->cpu_wait = task->sched_info.run_delay;
    }
    u64 *handled = stamp_slot(task->pid), stamp = stamp_of(task);
    if (!handled || (*handled == stamp && !(task->flags & PF_EXITING)))
        return 0;
    if (charge_task(task, args[1]))
        *handled = stamp;
    return 0;
}

// This is attached only while there is a metered daemon.
SEC("tp_btf/sched_switch")
int daemon_switched(const u64 *args)
{
    struct thread_counters *counters = counters_of((struct task_struct *)args[1]);
    if (counters)
        ATOMIC_ADD(counters->events, 1);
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
