// The limits on tenants. What a tenant uses is debited as it is counted, and a tenant in debt has
// its next request held.
#pragma once
#include "tenant.h"

MAP(tenant_limits, MAP_ARRAY, u32, struct tenant_limit, TENANT_LIMITS, MAP_MMAPABLE);

// NULL unless it has a limit.
INLINE struct tenant *limited_tenant(u32 id)
{
    struct tenant *tenant = tenant_at(id);
    return tenant && tenant->limits[0] != NO_LIMIT ? tenant : NULL;
}

INLINE struct tenant_limit *limit_at(u32 index)
{
    return index == NO_LIMIT ? NULL : bpf_map_lookup_elem(&tenant_limits, &index);
}

// Whether the agent is there to let held work go on, and has a queue for it if it needs one.
INLINE bool can_hold(const struct tenant *tenant, u64 now)
{
    struct split_state *state = state_of_splits();
    return state && now <= state->lease_end && now >= tenant->no_queue_until;
}

// Not static, like the others below: the verifier then checks it once.
__attribute__((noinline)) int debit_limit(u32 id, u32 index, u32 point, u32 device, u64 amount)
{
    struct tenant *tenant = tenant_at(id);
    struct tenant_limit *limit = limit_at(index);
    if (!tenant || !limit || limit->point != point || (limit->device && limit->device != device))
        return 0;
    u64 now = bpf_ktime_get_ns(), cost = limit->cost | 1;
    u64 time =
        amount < (MAX_DEBT_NS << COST_SHIFT) / cost ? amount * cost >> COST_SHIFT : MAX_DEBT_NS;
    // This store can lose another CPU's debit, but only while the bucket is full.
    if (limit->full_at < now)
        limit->full_at = now;
    // Debt from a time in which nothing could be held would stop the tenant for seconds afterwards.
    if (limit->full_at <= now + limit->burst_ns ||
        (limit->full_at < now + MAX_DEBT_NS && can_hold(tenant, now)))
        ATOMIC_ADD(limit->full_at, time);
    ATOMIC_ADD(limit->used, amount);
    return 0;
}

__attribute__((noinline)) int debit_limits(u32 id, u32 point, u32 device, u64 amount)
{
    struct tenant *tenant = limited_tenant(id);
    for (int at = 0; tenant && at < LIMITS_PER_TENANT && tenant->limits[at] != NO_LIMIT; at++)
        debit_limit(id, tenant->limits[at], point, device, amount);
    return 0;
}

INLINE void debit(u64 owner, u32 point, u32 device, u64 amount)
{
    if (limited_tenant(tenant_in(owner)))
        debit_limits(tenant_in(owner), point, device, amount);
}

__attribute__((noinline)) int is_in_debt(u32 index, u64 now)
{
    struct tenant_limit *limit = limit_at(index);
    if (!limit)
        return false;
    ATOMIC_ADD(limit->requests, 1);
    if (limit->full_at <= now + limit->burst_ns)
        return false;
    ATOMIC_ADD(limit->waits, 1);
    return true;
}

// Whether the tenant's work has to wait, at a place where it can.
__attribute__((noinline)) int must_wait_for_limit(u32 id)
{
    struct tenant *tenant = limited_tenant(id);
    struct split_state *state = state_of_splits();
    u64 now = tenant ? bpf_ktime_get_ns() : 0;
    if (!tenant || !state || now > state->lease_end)
        return false;
    int in_debt = 0;
    for (int at = 0; at < LIMITS_PER_TENANT && tenant->limits[at] != NO_LIMIT; at++)
        in_debt |= is_in_debt(tenant->limits[at], now);
    return in_debt;
}

INLINE void note_unheld(u32 id, u64 why)
{
    struct tenant *tenant = limited_tenant(id);
    if (tenant && !(tenant->unheld & why))
        tenant->unheld |= why;
}
