// The token buckets of network limits. A packet draws on a chain of them, one for each limit that
// covers it, from the innermost workflow outwards.
#pragma once
#include "layout.h"

enum { MAX_LIMITED_OWNERS = 8 * SLOTS, LARGEST_PACKET = 1 << 16 };
// What a link of 10 Gbit/s carries in the millisecond or two that a queue takes to set up.
enum { SETUP_BYTES = 2 << 20 };
// A sender has paused if its bucket has been full for this long with no packet.
enum { PAUSE_NS = BURST_NS / 2 };

MAP(buckets_of_owner, MAP_HASH, u64, struct owner_buckets, MAX_LIMITED_OWNERS, MAP_NO_PREALLOC);
MAP(buckets, MAP_ARRAY, u32, struct bucket, BUCKETS, MAP_MMAPABLE);

// Cgroup IDs only grow. One above this is too new for the agent to have given it buckets.
MAP(newest_known_cgroup, MAP_ARRAY, u32, u64, 1, MAP_MMAPABLE);

// How much of a bucket is spent. Each level begins where `level_of` says.
enum level {
    AMPLE,
    NEAR_LIMIT, // it could run out before a queue is set up
    LOW,        // packets go to the queue, which has the rest of the tokens to itself
    EMPTY,      // the queue releases only small packets
    IN_DEBT,    // by more than the queue ever overdraws, so some packets have bypassed it
};

INLINE struct bucket *bucket_at(u32 index)
{
    return index == NO_BUCKET ? NULL : bpf_map_lookup_elem(&buckets, &index);
}

INLINE u64 time_to_refill(const struct bucket *bucket, u64 bytes)
{
    return (bytes * bucket->cost) >> COST_SHIFT;
}

INLINE enum level level_of(const struct bucket *bucket, u64 now)
{
    u64 full_at = bucket->full_at;
    if (full_at <= now + BURST_NS / 2) {
        u64 spent = full_at > now ? full_at - now : 0;
        return spent + time_to_refill(bucket, SETUP_BYTES) <= BURST_NS / 2 ? AMPLE : NEAR_LIMIT;
    }
    if (full_at <= now + BURST_NS)
        return LOW;
    u64 overdraft = BURST_NS + 2 * time_to_refill(bucket, LARGEST_PACKET);
    return full_at <= now + BURST_NS + overdraft ? EMPTY : IN_DEBT;
}

// Counts a packet that has passed, and takes its tokens if the bucket is short of `charge_until`. A
// bucket goes into debt for a large packet, which would otherwise starve.
INLINE void charge_one(struct bucket *bucket, u32 bytes, u32 charge_until, u64 now)
{
    // This store can lose another CPU's charge, but only while the bucket is full.
    if (bucket->is_paced && bucket->full_at + PAUSE_NS < now)
        bucket->full_at = now + BURST_NS;
    else if (bucket->full_at < now)
        bucket->full_at = now;
    if (level_of(bucket, now) < charge_until)
        ATOMIC_ADD(bucket->full_at, time_to_refill(bucket, bytes));
    ATOMIC_ADD(bucket->passed, bytes);
}

// The rest are not static: the verifier then checks each once, not once for each way to it.

// Whether any bucket in the chain has reached `level`.
__attribute__((noinline)) int has_reached(u32 innermost, u32 level, u64 now)
{
    struct bucket *bucket = bucket_at(innermost);
    for (int depth = 0; depth < MAX_NESTING && bucket; depth++) {
        if (level_of(bucket, now) >= level) {
            if (level >= LOW)
                ATOMIC_ADD(bucket->waits, 1);
            return true;
        }
        bucket = bucket_at(bucket->parent);
    }
    return false;
}

// Charges each bucket in the chain.
__attribute__((noinline)) int charge(u32 innermost, u32 bytes, u32 charge_until, u64 now)
{
    struct bucket *bucket = bucket_at(innermost);
    for (int depth = 0; depth < MAX_NESTING && bucket; depth++) {
        charge_one(bucket, bytes, charge_until, now);
        bucket = bucket_at(bucket->parent);
    }
    return 0;
}

// Whether a packet that cannot be queued may pass. While a bucket is low, such packets get half of
// its rate, so that they cannot starve the queue.
__attribute__((noinline)) int may_bypass(u32 innermost, u32 bytes, u64 now)
{
    struct bucket *bucket = bucket_at(innermost);
    for (int depth = 0; depth < MAX_NESTING && bucket; depth++) {
        if (bucket->full_at > now + BURST_NS / 2) {
            u64 full_at = bucket->bypass_full_at > now ? bucket->bypass_full_at : now;
            if (full_at > now + BURST_NS + 2 * time_to_refill(bucket, LARGEST_PACKET))
                return false;
            bucket->bypass_full_at = full_at + 2 * time_to_refill(bucket, bytes);
        }
        bucket = bucket_at(bucket->parent);
    }
    return true;
}
