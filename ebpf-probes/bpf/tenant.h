// The tenants inside servers: PostgreSQL's roles, or any server's callers.
//
// A tenant takes a free ID at its first request, and the agent reads what it is known by. Tasks and
// sockets are tagged with the ID. When the agent takes an ID back, those tags are void and are
// worked out again. All probes share these maps.
#pragma once
#include "layout.h"

enum { MAX_SPLIT_SERVERS = 4096 };

MAP(split_state, MAP_ARRAY, u32, struct split_state, 1, MAP_MMAPABLE);
MAP(splits, MAP_HASH, u64, u32, MAX_SPLIT_SERVERS, 0);
MAP(tenants, MAP_ARRAY, u32, struct tenant, TENANTS, MAP_MMAPABLE);
MAP(tenant_of_key, MAP_HASH, struct tenant_key, u32, TENANTS, 0);
// How many tenants each server has. The agent corrects it when it takes IDs back.
MAP(tenant_counts, MAP_HASH, u64, u64, TENANTS, 0);

struct {
    MAP_NUMBER(type, MAP_QUEUE);
    MAP_NUMBER(max_entries, TENANTS);
    u32 *value;
} free_tenants SEC(".maps");

struct tenant_title {
    u8 bytes[TENANT_TITLE_BYTES] __attribute__((aligned(8)));
};

INLINE struct split_state *state_of_splits(void)
{
    u32 only = 0;
    return bpf_map_lookup_elem(&split_state, &only);
}

INLINE u64 *hint_word(struct split_state *state, u64 cgroup)
{
    return &state->maybe_split[cgroup % SPLIT_HINTS / 64];
}

INLINE bool may_be_split(u64 cgroup)
{
    struct split_state *state = state_of_splits();
    return state && (*hint_word(state, cgroup) >> cgroup % 64 & 1);
}

INLINE bool splits_clients(void)
{
    struct split_state *state = state_of_splits();
    return state && state->splits_clients;
}

INLINE u32 split_of(u64 cgroup)
{
    u32 *split = bpf_map_lookup_elem(&splits, &cgroup);
    return split ? *split : SPLIT_BY_TITLE;
}

INLINE bool is_split_by_client(u64 cgroup)
{
    return splits_clients() && may_be_split(cgroup) && split_of(cgroup) == SPLIT_BY_CLIENT;
}

// NULL if the ID is void.
INLINE struct tenant *tenant_at(u32 id)
{
    u32 index = id % TENANTS;
    struct tenant *tenant = id == NO_TENANT ? NULL : bpf_map_lookup_elem(&tenants, &index);
    return tenant && tenant->id == id ? tenant : NULL;
}

INLINE u32 unless_void(u32 id)
{
    return tenant_at(id) ? id : NO_TENANT;
}

// Two CPUs may both take an ID for one key. That is harmless: the agent gives both the same name.
// Not static: the verifier then checks it once.
__attribute__((noinline)) u32 tenant_of(const struct tenant_key *wanted,
                                        const struct tenant_title *title)
{
    if (!wanted)
        return NO_TENANT;
    // Linux 6.1 takes a map's key only from the stack.
    struct tenant_key key = *wanted;
    u32 *known = bpf_map_lookup_elem(&tenant_of_key, &key), id = 0;
    if (known)
        return *known;

    u64 none = 0;
    bpf_map_update_elem(&tenant_counts, &key.server, &none, UPDATE_IF_ABSENT);
    u64 *count = bpf_map_lookup_elem(&tenant_counts, &key.server);
    if (!count || *count >= TENANTS_PER_SERVER || bpf_map_pop_elem(&free_tenants, &id))
        return OTHER_TENANTS;
    ATOMIC_ADD(*count, 1);

    u32 index = id % TENANTS;
    struct tenant *tenant = bpf_map_lookup_elem(&tenants, &index);
    if (!tenant)
        return OTHER_TENANTS;
    tenant->key = key;
    if (title)
        bpf_probe_read_kernel_str(tenant->title, sizeof(tenant->title), title->bytes);
    __sync_lock_test_and_set(&tenant->id, (u64)id);
    bpf_map_update_elem(&tenant_of_key, &key, &id, UPDATE_IF_ABSENT);
    return id;
}

INLINE u32 tenant_known_as(u64 server, u64 kind, u64 detail)
{
    struct tenant_key key = {server, kind, {detail}};
    return tenant_of(&key, NULL);
}

// A server that calls itself works for no tenant.
INLINE u32 tenant_of_local_caller(u64 server, u64 caller)
{
    if (caller == server)
        return NO_TENANT;
    return tenant_known_as(server, is_split_by_client(caller) ? TENANT_UNLINKED : TENANT_CGROUP,
                           caller);
}
