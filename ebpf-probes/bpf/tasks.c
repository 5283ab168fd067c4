// Lists the tasks that matter to a throttle. These programs run only when the agent reads them, and
// so cost a workload nothing.
#include "kernel.h"
#include "layout.h"

// The part of a kernel stack, from its top, in which a page's waiter is looked for.
enum { STACK_WORDS = 768 };

// Program contexts, which must not be marked relocatable.
struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

INLINE int report(struct bpf_iter__task *context, struct task_struct *task, u64 kind, u64 device)
{
    struct task_report report = {
        .thread = task->pid,
        .cgroup = task->cgroups->dfl_cgrp->kn->id,
        .kind = kind,
        .switches = task->nvcsw,
        .device = device,
    };
    bpf_probe_read_kernel_str(report.name, sizeof(report.name), task->comm);
    bpf_seq_write(context->meta->seq, &report, sizeof(report));
    return 0;
}

// The folio of the wait_page_queue at this address, if it is one in which the task is queued now.
// Not static: the verifier then checks it once, not once for each turn of the caller's loop.
__attribute__((noinline)) u64 folio_awaited_at(u64 waiter, u64 task)
{
    u64 wait = waiter + FIELD_OFFSET(struct wait_page_queue, wait);
    u64 link = wait + FIELD_OFFSET(struct wait_queue_entry, entry);
    u64 private = 0, next = 0, back = 0, folio = 0, flags = 0;
    READ_FIELD(private, struct wait_queue_entry, wait, private);
    if (private != task)
        return 0;
    // What an earlier wait has left on the stack is linked to itself.
    READ_FIELD(next, struct list_head, link, next);
    READ_FIELD(back, struct list_head, next, prev);
    if (next == link || back != link)
        return 0;
    // Other kinds of wait have other things before their entry.
    u32 bit = 0;
    READ_FIELD(bit, struct wait_page_queue, waiter, bit_nr);
    READ_FIELD(folio, struct wait_page_queue, waiter, folio);
    bpf_probe_read_kernel(&flags, sizeof(flags), (void *)folio);
    bool is_for_io = bit == ENUM_VALUE(enum pageflags, PG_locked) ||
                     bit == ENUM_VALUE(enum pageflags, PG_writeback);
    return is_for_io && (flags >> bit & 1) ? folio : 0;
}

// No tracepoint tells which page a task sleeps on. But its place in the queue is on its stack.
INLINE u64 folio_awaited_by(struct task_struct *task)
{
    u64 top = address_of(bpf_task_pt_regs(task)), address = address_of(task);
    for (u64 word = 1; word <= STACK_WORDS; word++) {
        u64 folio = folio_awaited_at(top - word * sizeof(u64), address);
        if (folio)
            return folio;
    }
    return 0;
}

// Says whether the page of a file is on a local disk, and on which if that is a single one.
INLINE bool is_on_disk(u64 folio, u32 *device)
{
    u64 mapping = 0, inode = 0, super_block = 0, type = 0, part = 0, disk = 0, whole = 0;
    u32 flags = 0;
    READ_FIELD(mapping, struct page, folio, mapping);
    READ_FIELD(inode, struct address_space, mapping, host);
    READ_FIELD(super_block, struct inode, inode, i_sb);
    READ_FIELD(type, struct super_block, super_block, s_type);
    READ_FIELD(flags, struct file_system_type, type, fs_flags);
    READ_FIELD(part, struct super_block, super_block, s_bdev);
    READ_FIELD(disk, struct block_device, part, bd_disk);
    READ_FIELD(whole, struct gendisk, disk, part0);
    READ_FIELD(*device, struct block_device, whole, bd_dev);
    return flags & FS_REQUIRES_DEV;
}

// Those that may be held up by a throttle, or that escape one.
SEC("iter/task")
int unusual_tasks(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (!task || task->exit_state || (task->flags & PF_WQ_WORKER))
        return 0;
    u32 state = task->__state, policy = task->policy, device = 0;
    bool is_blocked = (state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE;
    bool is_kernel = task->flags & PF_KTHREAD;
    bool is_real_time = policy == SCHED_FIFO || policy == SCHED_RR || policy == SCHED_DEADLINE;
    // Dumping core is work like any other.
    struct signal_struct *signal = task->signal;
    bool is_killed = (signal->flags & SIGNAL_GROUP_EXIT) &&
                     (signal->group_exit_code & EXIT_SIGNAL_MASK) && !signal->core_state;

    if (is_killed && (is_blocked || state == TASK_RUNNING))
        return report(context, task, is_blocked ? TASK_KILLED_BLOCKED : TASK_KILLED_RUNNING, 0);
    if (is_real_time && !is_kernel)
        report(context, task, TASK_REAL_TIME, 0);
    if (!is_blocked)
        return 0;
    u64 folio = folio_awaited_by(task);
    if (folio && is_on_disk(folio, &device))
        return report(context, task, is_kernel ? TASK_KERNEL_ON_PAGE : TASK_ON_PAGE, device);
    return is_kernel || folio ? 0 : report(context, task, TASK_BLOCKED, 0);
}

// Root's processes outside containers. Any user can choose the name of a setuid program, through a
// symbolic link, so those are left out.
SEC("iter/task")
int root_processes(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (!task || task->pid != task->tgid || task->exit_state || (task->flags & PF_KTHREAD))
        return 0;
    bool is_root = task->real_cred->uid.val == 0 && task->real_cred->euid.val == 0;
    bool is_outside = task->thread_pid->level == bpf_get_current_task_btf()->thread_pid->level;
    if (!is_root || !is_outside || (task->mm->exe_file->f_inode->i_mode & S_ISUID))
        return 0;
    return report(context, task, TASK_OF_ROOT, 0);
}
