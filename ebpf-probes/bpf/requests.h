// Open requests, and the histograms of those that have ended.
//
// No packet says that a reply is complete, or that none will come. So each open request also has a
// slot in an array that the agent scans, to end those whose connections have fallen silent.
// Whichever side clears `began_at` counts the request.
#pragma once
#include "layout.h"
#include "log2.h"

// A table of its own, so that many servers cannot crowd the bytes out.
#define OWN(name) reply_##name
#include "table.h"

enum { NO_SLOT = OPEN_REQUESTS, REQUEST_SLOT_CHOICES = 4 };

MAP(open_requests, MAP_ARRAY, u32, struct open_request, OPEN_REQUESTS, MAP_MMAPABLE);

// A connection's own copy, which serves alone if the array has no slot for it.
struct request_timer {
    struct open_request times;
    u32 slot;
};

// Not static, like the others below: the verifier then checks it once.
__attribute__((noinline)) int count_outcome(u64 owner, u64 outcome)
{
    struct row *row = reply_row_of(owner, OUTCOMES_ROW);
    if (row)
        ATOMIC_ADD(row->counters[outcome % ROW_WIDTH], 1);
    return 0;
}

// Each doubling of time has SUB_BUCKETS buckets, and a row holds ROW_WIDTH of those.
__attribute__((noinline)) int count_time(u64 owner, u64 nanoseconds, u64 requests)
{
    u64 microseconds = (nanoseconds < LONGEST_REQUEST_NS ? nanoseconds : LONGEST_REQUEST_NS) / 1000;
    u64 shift = log2_floor(microseconds / SUB_BUCKETS);
    u64 bucket = shift * SUB_BUCKETS + (microseconds >> shift);
    struct row *row = reply_row_of(owner, bucket / ROW_WIDTH);
    if (row)
        ATOMIC_ADD(row->counters[bucket % ROW_WIDTH], requests);
    return 0;
}

// Gives the request a slot, near the one that `hint` names.
__attribute__((noinline)) int publish_request(struct request_timer *timer, u32 hint)
{
    if (!timer)
        return 0;
    for (u32 choice = 0; choice < REQUEST_SLOT_CHOICES; choice++) {
        u32 slot = (hint + choice) % OPEN_REQUESTS;
        struct open_request *shared = bpf_map_lookup_elem(&open_requests, &slot);
        if (shared &&
            __sync_val_compare_and_swap(&shared->began_at, 0, timer->times.began_at) == 0) {
            *shared = timer->times;
            timer->slot = slot;
            break;
        }
    }
    return 0;
}

// Shows the agent how far the reply has got.
INLINE void publish_reply(const struct request_timer *timer, u64 replied_at, u64 quiet_since)
{
    u32 slot = timer->slot;
    struct open_request *shared = bpf_map_lookup_elem(&open_requests, &slot);
    if (shared && shared->began_at == timer->times.began_at) {
        shared->owner = timer->times.owner;
        shared->replied_at = replied_at;
        shared->quiet_since = quiet_since;
    }
}

// Ends the request. Says whether it is yet to be counted, which the agent may have done.
INLINE bool withdraw_request(struct request_timer *timer)
{
    u64 began_at = timer->times.began_at;
    u32 slot = timer->slot;
    timer->times.began_at = 0;
    if (!began_at)
        return false;
    struct open_request *shared = bpf_map_lookup_elem(&open_requests, &slot);
    return !shared || __sync_val_compare_and_swap(&shared->began_at, began_at, 0) == began_at;
}
