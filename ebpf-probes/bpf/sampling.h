// How many of an owner's events to skip for each that is timed, so that some thousands a second
// are timed however many there are.
#pragma once
#include "layout.h"

// The length of a jiffy, which is the one clock that takes no call to read. Set by the loader.
const volatile u64 tick_ns = 4000000;

enum { RATE_SLOTS = 1024, RATE_WINDOW_SHIFT = 26, TIMED_PER_WINDOW = 256, MAX_SKIPPED = 63 };

// A window is 67 ms. Two owners that share a slot skip nothing.
struct event_rate {
    u64 owner;
    u64 window;
    u32 events;
    u32 to_skip; // by the rate in the window before
};

MAP(event_rates, MAP_ARRAY, u32, struct event_rate, RATE_SLOTS, 0);

// Notes that so many `events` have happened. A count that is lost between CPUs does no harm.
INLINE u32 events_to_skip(u64 owner, u32 events, u64 now)
{
    u32 slot = hash24(owner + (owner >> 32)) % RATE_SLOTS;
    struct event_rate *rate = bpf_map_lookup_elem(&event_rates, &slot);
    if (!rate)
        return 0;
    u64 window = now >> RATE_WINDOW_SHIFT;
    if (rate->owner != owner || rate->window != window) {
        bool is_next = rate->owner == owner && rate->window + 1 == window;
        u32 period = is_next ? rate->events / TIMED_PER_WINDOW : 0;
        u32 to_skip = period > MAX_SKIPPED ? MAX_SKIPPED : period - (period > 0);
        *rate = (struct event_rate){owner, window, 0, to_skip};
    }
    rate->events += events;
    return rate->to_skip;
}
