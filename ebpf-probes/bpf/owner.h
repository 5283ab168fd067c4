// Who is charged for a task's work.
#pragma once
#include "kernel.h"
#include "layout.h"

enum { ROOT_CGROUP = 1, MAX_SCOPE_DEPTH = 32 };

// The cgroup whose subtree is watched. Set by the loader.
const volatile u64 scope = ROOT_CGROUP;

INLINE bool in_scope(struct cgroup *cgroup)
{
    if (scope == ROOT_CGROUP)
        return true;
    for (int depth = 0; depth < MAX_SCOPE_DEPTH && cgroup; depth++) {
        if (cgroup->kn->id == scope)
            return true;
        struct cgroup_subsys_state *parent = cgroup->self.parent;
        cgroup = parent ? parent->cgroup : NULL;
    }
    return false;
}

INLINE bool is_v2(struct cgroup *cgroup)
{
    return cgroup->root->hierarchy_id == 0;
}

INLINE u64 owner_of_cgroup(struct cgroup *cgroup)
{
    return in_scope(cgroup) ? cgroup->kn->id : OWNER_NONE;
}

// A thread that the agent has put in a threaded cgroup, to freeze it there, is still its server's.
INLINE struct cgroup *cgroup_of_task(struct task_struct *task)
{
    struct cgroup *cgroup = task->cgroups->dfl_cgrp, *domain = cgroup->dom_cgrp;
    u64 name = 0;
    if (domain != cgroup)
        bpf_probe_read_kernel(&name, sizeof(name), cgroup->kn->name);
    return name == word_of("tenantry") ? domain : cgroup;
}

INLINE u64 owner_of_task(struct task_struct *task)
{
    u64 owner = owner_of_cgroup(cgroup_of_task(task));
    return owner == ROOT_CGROUP && (task->flags & PF_KTHREAD) ? OWNER_KERNEL : owner;
}
