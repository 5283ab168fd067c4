// Lets a program skip an event that would tell it little that the last one has not.
//
// A stamp names a task or a socket and a stretch of time. Finding it in its slot takes no call, as
// a hash table or a task's storage would. Two keys that share a slot only skip fewer events.
#pragma once
#include "layout.h"

enum { STAMPS = 8192 };

MAP(stamps, MAP_ARRAY, u32, u64, STAMPS, 0);

INLINE u64 *stamp_slot(u64 key)
{
    u32 slot = hash24(key) % STAMPS;
    return bpf_map_lookup_elem(&stamps, &slot);
}
