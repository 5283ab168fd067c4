// Tells the agent of cgroups as they come and go, so that even one that is gone before the next
// reading has a name.
#include "owner.h"

enum { RING_BYTES = 2 << 20 };

struct {
    MAP_NUMBER(type, MAP_RINGBUF);
    MAP_NUMBER(max_entries, RING_BYTES);
} events SEC(".maps");

// Events that found the ring full. The agent then walks the tree instead.
MAP(lost, MAP_ARRAY, u32, u64, 1, MAP_MMAPABLE);

INLINE int announce(u64 kind, struct cgroup *cgroup)
{
    if (!is_v2(cgroup) || !in_scope(cgroup))
        return 0;
    struct cgroup_event *event = bpf_ringbuf_reserve(&events, sizeof(*event), 0);
    if (!event) {
        u32 only = 0;
        u64 *count = bpf_map_lookup_elem(&lost, &only);
        if (count)
            ATOMIC_ADD(*count, 1);
        return 0;
    }
    event->kind = kind;
    event->id = cgroup->kn->id;
    event->parent = cgroup->self.parent->cgroup->kn->id;
    bpf_probe_read_kernel_str(event->name, sizeof(event->name), cgroup->kn->name);
    bpf_ringbuf_submit(event, RINGBUF_NO_WAKEUP);
    return 0;
}

SEC("tp_btf/cgroup_mkdir")
int cgroup_created(const u64 *args)
{
    return announce(CGROUP_CREATED, (struct cgroup *)args[0]);
}

SEC("tp_btf/cgroup_rmdir")
int cgroup_removed(const u64 *args)
{
    return announce(CGROUP_REMOVED, (struct cgroup *)args[0]);
}
