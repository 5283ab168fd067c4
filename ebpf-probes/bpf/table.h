// A table of counters that the agent reads through shared memory, with no system call.
//
// A key takes a free slot at its first event, and the agent gives the slot back once the owner is
// gone. Each slot has a row in every shard, so that CPUs seldom share a cache line.
#pragma once
#include "layout.h"

// One less than the number of shards, a power of two. The loader sets it and sizes `rows`.
const volatile u32 shard_mask = 0;

MAP(slot_of_key, MAP_HASH, struct key, u32, SLOTS, 0);
MAP(key_of_slot, MAP_ARRAY, u32, struct key, SLOTS, MAP_MMAPABLE);
// The slot that a key of this hash has led to last, which spares most events the table above.
MAP(likely_slots, MAP_ARRAY, u32, u32, SLOTS, 0);
MAP(rows, MAP_ARRAY, u32, struct row, SLOTS, MAP_MMAPABLE);

struct {
    MAP_NUMBER(type, MAP_QUEUE);
    MAP_NUMBER(max_entries, SLOTS);
    u32 *value;
} free_slots SEC(".maps");

// Two CPUs may both claim a slot for one key. That is harmless: the agent reads both.
INLINE u32 claim_slot(const struct key *key)
{
    u32 slot;
    if (bpf_map_pop_elem(&free_slots, &slot))
        return OVERFLOW_SLOT;
    struct key *published = bpf_map_lookup_elem(&key_of_slot, &slot);
    if (published)
        *published = *key;
    bpf_map_update_elem(&slot_of_key, key, &slot, UPDATE_IF_ABSENT);
    return slot;
}

// Not static: the verifier then checks it once, not once for each way to each call.
__attribute__((noinline)) u32 slot_of(u64 owner, u64 detail)
{
    u32 hash = scatter(owner + (detail << 16)) % SLOTS;
    u32 *likely = bpf_map_lookup_elem(&likely_slots, &hash);
    if (!likely)
        return OVERFLOW_SLOT;
    u32 slot = *likely;
    struct key *holder = bpf_map_lookup_elem(&key_of_slot, &slot);
    if (holder && holder->owner == owner && holder->detail == detail)
        return slot;

    struct key key = {owner, detail};
    u32 *known = bpf_map_lookup_elem(&slot_of_key, &key);
    slot = known ? *known : claim_slot(&key);
    *likely = slot;
    return slot;
}

INLINE struct row *row_of(u64 owner, u64 detail)
{
    if (owner == OWNER_NONE)
        return NULL;
    u32 index = (bpf_get_smp_processor_id() & shard_mask) * SLOTS + slot_of(owner, detail);
    return bpf_map_lookup_elem(&rows, &index);
}
