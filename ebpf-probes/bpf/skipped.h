// The requests of a busy server that are not timed.
//
// After a short request that was timed, some more on its connection are only counted, and they all
// get its time. That holds while each takes its turn and is answered by the next jiffy. So every
// request is counted, and every long one is timed, if only to the jiffy.
#pragma once
#include "connection.h"

// Skipping ends well before the agent would end the timed request.
#define MAX_SKIPPING_NS (REPLY_PAUSE_NS / 2)

INLINE bool awaits_skipped_reply(const struct connection *connection)
{
    return connection->request.times.skipped % 2;
}

INLINE bool count_skipped(struct connection *connection)
{
    struct open_request *times = &connection->request.times;
    u32 slot = connection->request.slot;
    struct open_request *shared = bpf_map_lookup_elem(&open_requests, &slot);
    if (!shared || shared->began_at != times->began_at)
        return false;
    shared->skipped = ++times->skipped;
    shared->quiet_since = times->quiet_since = times->replied_at;
    return true;
}

// Says whether a segment from the client needs nothing more.
INLINE bool skip_request_segment(struct connection *connection, const struct segment *segment,
                                 u64 owner)
{
    struct open_request *times = &connection->request.times;
    if (!has_reply(connection) || (segment->flags & (TCP_FIN | TCP_RST)))
        return false;
    if (!segment->length)
        return times->skipped;
    u64 tick = bpf_jiffies64();
    // A very short message may be one that gets no reply.
    bool is_next = !awaits_skipped_reply(connection) && segment->seq == connection->received &&
                   segment->ack == connection->reply_end && segment->length > MAX_CLOSE_MESSAGE;
    bool is_alike = times->owner == owner && times->replied_at - times->began_at < tick_ns * 3 / 2;
    if (!connection->to_skip || !is_next || !is_alike ||
        (tick - connection->timed_tick) * tick_ns > MAX_SKIPPING_NS || !count_skipped(connection))
        return false;
    connection->to_skip--;
    connection->skipped_tick = tick;
    connection->received = connection->request_end = end_of(segment);
    return true;
}

// Likewise for one from the server, which has read its requests up to `read_to`.
INLINE bool skip_reply_segment(struct connection *connection, const struct segment *segment,
                               u64 owner, u32 read_to)
{
    struct open_request *times = &connection->request.times;
    if (!is_open(connection) || !times->skipped || (segment->flags & (TCP_FIN | TCP_RST)))
        return false;
    if (!segment->length || !seq_before(connection->sent, end_of(segment)))
        return true;
    if (read_to != connection->received || times->owner != owner ||
        bpf_jiffies64() - connection->skipped_tick > 1 ||
        (awaits_skipped_reply(connection) && !count_skipped(connection)))
        return false;
    connection->sent = connection->reply_end = end_of(segment);
    return true;
}

// Before a segment that could not be skipped. Ends the timed request, and opens the last skipped
// one in its place if that is still under way. Says when that is taken to have begun, or 0.
// Not static: the verifier then checks it once.
__attribute__((noinline)) u64 stop_skipping(struct connection *connection, bool is_reply_data)
{
    if (!connection)
        return 0;
    struct open_request *times = &connection->request.times;
    bool is_waiting = awaits_skipped_reply(connection);
    bool is_replying = !is_waiting && is_reply_data;
    u64 usual = times->replied_at - times->began_at;
    u64 ticks = bpf_jiffies64() - connection->skipped_tick;
    if (is_replying)
        times->skipped -= 2;
    end_answered(connection);
    if (!is_waiting && !is_replying)
        return 0;

    u64 now = bpf_ktime_get_ns(), began_at = now - (ticks > 1 ? ticks * tick_ns : usual);
    events_to_skip(times->owner, times->skipped / 2 + 1, now);
    begin_request(connection, times->owner, began_at);
    connection->last_data_at = began_at;
    connection->request_fingerprint = connection->reply_fingerprint = 0;
    // As if the start of its reply had left at once, so that a pause since then counts as one.
    if (is_replying)
        times->replied_at = times->quiet_since = began_at;
    return began_at;
}
