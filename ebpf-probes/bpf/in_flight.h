// In-flight I/O: the timed bios that are queued and not yet complete.
//
// A hash table would take locks at each start and end, and cost more than the rest of the probe.
// Here a bio's number picks a small set of slots. If all are taken, the oldest bio loses its slot
// and goes untimed, which also rids the set of bios whose end was never seen.
#pragma once
#include "kernel.h"
#include "layout.h"

enum { IN_FLIGHT_SETS = 4096 };

MAP(in_flight_sets, MAP_ARRAY, u32, struct in_flight_set, IN_FLIGHT_SETS, MAP_MMAPABLE);

INLINE struct in_flight_set *set_of(u64 bio)
{
    u32 index = hash24(bio) % IN_FLIGHT_SETS;
    return bpf_map_lookup_elem(&in_flight_sets, &index);
}

// SLOTS_PER_SET if the bio has none.
INLINE u64 slot_in(const volatile struct in_flight_set *set, u64 bio)
{
    for (u64 slot = 0; slot < SLOTS_PER_SET; slot++)
        if (set->bios[slot] == bio)
            return slot;
    return SLOTS_PER_SET;
}

// Not static: the verifier then checks it once.
__attribute__((noinline)) u32 claim_io_slot(u64 bio)
{
    struct in_flight_set *set = set_of(bio);
    u64 own = set ? slot_in(set, bio) : 0, oldest = 0;
    if (own < SLOTS_PER_SET)
        return own;
    for (u64 slot = 0; slot < SLOTS_PER_SET; slot++) {
        if (set->bios[slot] == 0 && __sync_val_compare_and_swap(&set->bios[slot], 0, bio) == 0)
            return slot;
        if (set->ios[slot].queued_at < set->ios[oldest].queued_at)
            oldest = slot;
    }
    set->bios[oldest] = bio;
    return oldest;
}

INLINE void begin_io(u64 bio, const struct in_flight_io *io)
{
    struct in_flight_set *set = set_of(bio);
    if (set)
        set->ios[claim_io_slot(bio) % SLOTS_PER_SET] = *io;
}

INLINE bool is_in_flight(u64 bio)
{
    struct in_flight_set *set = set_of(bio);
    return set && slot_in(set, bio) < SLOTS_PER_SET;
}

// Says whether the bio was in flight.
INLINE bool end_io(u64 bio, struct in_flight_io *io)
{
    struct in_flight_set *set = set_of(bio);
    u64 slot = set ? slot_in(set, bio) : SLOTS_PER_SET;
    if (slot >= SLOTS_PER_SET)
        return false;
    *io = set->ios[slot];
    return __sync_val_compare_and_swap(&set->bios[slot], bio, 0) == bio;
}
