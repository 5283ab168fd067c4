// Tells the agent of cgroups as they come and go, so that even one that is gone before the next
// reading has a name; and of processes that enter and leave them, so that limits follow at once.
#include "owner.h"

enum { RING_BYTES = 2 << 20 };

struct {
    MAP_NUMBER(type, MAP_RINGBUF);
    MAP_NUMBER(max_entries, RING_BYTES);
} events SEC(".maps");

// Events that found the ring full. The agent then walks the tree instead.
MAP(lost, MAP_ARRAY, u32, u64, 1, MAP_MMAPABLE);

struct creation {
    struct cgroup_event event;
    u8 name[256];
};

INLINE struct cgroup_event *reserve(u64 length, u64 kind, struct cgroup *cgroup, u64 detail)
{
    struct cgroup_event *event = bpf_ringbuf_reserve(&events, length, 0);
    if (event) {
        *event = (struct cgroup_event){kind, cgroup->kn->id, detail};
        return event;
    }
    u32 only = 0;
    u64 *count = bpf_map_lookup_elem(&lost, &only);
    if (count)
        ATOMIC_ADD(*count, 1);
    return NULL;
}

INLINE int announce(u64 kind, struct cgroup *cgroup, u64 detail)
{
    struct cgroup_event *event = reserve(sizeof(*event), kind, cgroup, detail);
    if (event)
        bpf_ringbuf_submit(event, 0);
    return 0;
}

INLINE bool is_watched(struct cgroup *cgroup)
{
    return is_v2(cgroup) && in_scope(cgroup);
}

SEC("tp_btf/cgroup_mkdir")
int cgroup_created(const u64 *args)
{
    struct cgroup *cgroup = (struct cgroup *)args[0];
    if (!is_watched(cgroup))
        return 0;
    u64 parent = cgroup->self.parent->cgroup->kn->id;
    struct creation *creation = (void *)reserve(sizeof(*creation), CGROUP_CREATED, cgroup, parent);
    if (!creation)
        return 0;
    bpf_probe_read_kernel_str(creation->name, sizeof(creation->name), cgroup->kn->name);
    bpf_ringbuf_submit(creation, 0);
    return 0;
}

SEC("tp_btf/cgroup_rmdir")
int cgroup_removed(const u64 *args)
{
    struct cgroup *cgroup = (struct cgroup *)args[0];
    return is_watched(cgroup) ? announce(CGROUP_REMOVED, cgroup, 0) : 0;
}

SEC("tp_btf/cgroup_notify_populated")
int cgroup_populated(const u64 *args)
{
    struct cgroup *cgroup = (struct cgroup *)args[0];
    return is_watched(cgroup) ? announce(CGROUP_POPULATED, cgroup, (u32)args[2]) : 0;
}

// In any hierarchy and any scope: a process may be leaving a v1 cgroup of ours, or the scope.
SEC("tp_btf/cgroup_attach_task")
int cgroup_entered(const u64 *args)
{
    struct task_struct *task = (struct task_struct *)args[2];
    return announce(CGROUP_ENTERED, task->cgroups->dfl_cgrp, task->tgid);
}
