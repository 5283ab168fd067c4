// A table of counters that the agent reads through shared memory, with no system call.
//
// A key takes a free slot at its first event, and the agent gives the slot back once the owner is
// gone. Each slot has a row in every shard.
//
// For a second table in one object, include this again with OWN(name) defined to give other names.
#include "layout.h"
#include "shard.h"

#ifndef OWN
#define OWN(name) name
#endif

MAP(OWN(slot_of_key), MAP_HASH, struct key, u32, SLOTS, 0);
MAP(OWN(key_of_slot), MAP_ARRAY, u32, struct key, SLOTS, MAP_MMAPABLE);
// The slot that a key of this hash has led to last, which spares most events the table above.
MAP(OWN(likely_slots), MAP_ARRAY, u32, u32, SLOTS, 0);
MAP(OWN(rows), MAP_ARRAY, u32, struct row, SLOTS, MAP_MMAPABLE);

struct {
    MAP_NUMBER(type, MAP_QUEUE);
    MAP_NUMBER(max_entries, SLOTS);
    u32 *value;
} OWN(free_slots) SEC(".maps");

// How many slots have a key. Tenants leave the last quarter to cgroups, and count as their
// server's.
MAP(OWN(slots_taken), MAP_ARRAY, u32, u64, 1, MAP_MMAPABLE);

// Two CPUs may both claim a slot for one key. That is harmless: the agent reads both.
INLINE u32 OWN(claim_slot)(const struct key *key)
{
    u32 slot = 0;
    u64 *taken = bpf_map_lookup_elem(&OWN(slots_taken), &slot);
    if (!taken || (tenant_in(key->owner) && *taken >= SLOTS - SLOTS / 4) ||
        bpf_map_pop_elem(&OWN(free_slots), &slot))
        return OVERFLOW_SLOT;
    ATOMIC_ADD(*taken, 1);
    struct key *published = bpf_map_lookup_elem(&OWN(key_of_slot), &slot);
    if (published)
        *published = *key;
    bpf_map_update_elem(&OWN(slot_of_key), key, &slot, UPDATE_IF_ABSENT);
    return slot;
}

INLINE u32 *OWN(likely_slot)(u64 owner, u64 detail)
{
    u32 hash = hash24(owner + (owner >> 32) + (detail << 16)) % SLOTS;
    return bpf_map_lookup_elem(&OWN(likely_slots), &hash);
}

// Not static: the verifier then checks it once, not once for each way to each call.
__attribute__((noinline)) u32 OWN(slot_of)(u64 owner, u64 detail)
{
    struct key key = {owner, detail};
    u32 *known = bpf_map_lookup_elem(&OWN(slot_of_key), &key);
    u32 slot = known ? *known : OWN(claim_slot)(&key), *likely = OWN(likely_slot)(owner, detail);
    if (likely)
        *likely = slot;
    return slot;
}

// Most events make no call here.
INLINE struct row *OWN(row_of)(u64 owner, u64 detail)
{
    u32 *likely = owner == OWNER_NONE ? NULL : OWN(likely_slot)(owner, detail);
    if (!likely)
        return NULL;
    u32 slot = *likely;
    struct key *holder = bpf_map_lookup_elem(&OWN(key_of_slot), &slot);
    if (!holder || holder->owner != owner || holder->detail != detail) {
        slot = OWN(slot_of)(owner, detail);
        if (slot == OVERFLOW_SLOT && tenant_in(owner))
            slot = OWN(slot_of)(cgroup_in(owner), detail);
    }
    u32 index = own_shard() * SLOTS + slot;
    return bpf_map_lookup_elem(&OWN(rows), &index);
}

#undef OWN
