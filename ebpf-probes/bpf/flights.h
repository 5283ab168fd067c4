// The bios that are on their way.
//
// A hash table would take locks at each start and end, and cost more than the rest of the probe.
// Here a bio's number picks a small set of places. If all are taken, the oldest flight loses its
// place and goes untimed, which also rids the set of bios whose end was never seen.
#pragma once
#include "kernel.h"
#include "layout.h"

enum { FLIGHT_SETS = 4096 };

MAP(flight_sets, MAP_ARRAY, u32, struct flight_set, FLIGHT_SETS, MAP_MMAPABLE);

// Tells bios apart. The verifier takes the distance between two pointers for a plain number, which
// spares the call in address_of().
INLINE u64 number_of(const struct bio *bio)
{
    static const char origin;
    u64 number = (u64)bio;
    asm("%0 -= %1" : "+r"(number) : "r"(&origin));
    return number;
}

INLINE struct flight_set *set_of(u64 bio)
{
    u32 index = scatter(bio) % FLIGHT_SETS;
    return bpf_map_lookup_elem(&flight_sets, &index);
}

// PLACES_IN_A_SET if the bio has none.
INLINE u64 place_in(const volatile struct flight_set *set, u64 bio)
{
    for (u64 place = 0; place < PLACES_IN_A_SET; place++)
        if (set->bios[place] == bio)
            return place;
    return PLACES_IN_A_SET;
}

// Not static: the verifier then checks it once.
__attribute__((noinline)) u32 claim_place(u64 bio)
{
    struct flight_set *set = set_of(bio);
    u64 own = set ? place_in(set, bio) : 0, oldest = 0;
    if (own < PLACES_IN_A_SET)
        return own;
    for (u64 place = 0; place < PLACES_IN_A_SET; place++) {
        if (set->bios[place] == 0 && __sync_val_compare_and_swap(&set->bios[place], 0, bio) == 0)
            return place;
        if (set->flights[place].queued_at < set->flights[oldest].queued_at)
            oldest = place;
    }
    set->bios[oldest] = bio;
    return oldest;
}

INLINE void begin_flight(u64 bio, const struct flight *flight)
{
    struct flight_set *set = set_of(bio);
    if (set)
        set->flights[claim_place(bio) % PLACES_IN_A_SET] = *flight;
}

// Says whether the bio was on its way.
INLINE bool end_flight(u64 bio, struct flight *flight)
{
    struct flight_set *set = set_of(bio);
    u64 place = set ? place_in(set, bio) : PLACES_IN_A_SET;
    if (place >= PLACES_IN_A_SET)
        return false;
    *flight = set->flights[place];
    return __sync_val_compare_and_swap(&set->bios[place], bio, 0) == bio;
}
