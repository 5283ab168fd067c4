// The response time of TCP servers: from the first byte of a request to the first of the reply.
//
// A request is seen as it reaches the socket, before the server wakes, so its wait for a CPU or a
// worker is included. The probe knows no protocol: data that comes in begins a request, and data
// that goes out answers it.
#include "kernel.h"
#include "octave.h"
#include "packet.h"
#include "table.h"

enum { PASS = 1 };
// Data that goes out after this long is not taken for a reply.
#define LONGEST_RESPONSE_US 60000000ULL

// When the request that a connection has yet to answer came, or 0.
MAP(asked_at, MAP_SK_STORAGE, int, u64, 0, MAP_NO_PREALLOC);

// An accepted socket inherits its listener's backlog, and one that has connected has none. Unlike
// the handshake, that can be seen on a connection that is older than the probe.
INLINE struct bpf_sock *accepted_socket(struct __sk_buff *skb)
{
    struct bpf_sock *socket = socket_of(skb);
    struct tcp_sock *tcp = socket ? bpf_skc_to_tcp_sock(socket) : NULL;
    return tcp && tcp->inet_conn.icsk_inet.sk.sk_max_ack_backlog ? socket : NULL;
}

// Each doubling of time has STEPS_PER_OCTAVE buckets, and a row holds ROW_WIDTH of those.
INLINE void record(u64 owner, u64 microseconds)
{
    u64 shift = octave_of(microseconds / STEPS_PER_OCTAVE);
    u64 bucket = shift * STEPS_PER_OCTAVE + (microseconds >> shift);
    struct row *row = row_of(owner, bucket / ROW_WIDTH);
    if (row)
        ATOMIC_ADD(row->counters[bucket % ROW_WIDTH], 1);
}

SEC("cgroup_skb/ingress")
int request_came(struct __sk_buff *skb)
{
    struct bpf_sock *socket = accepted_socket(skb);
    if (!socket || is_empty_tcp(skb))
        return PASS;
    u64 *since = bpf_sk_storage_get(&asked_at, socket, NULL, STORAGE_CREATE);
    if (since && *since == 0)
        *since = bpf_ktime_get_ns();
    return PASS;
}

SEC("cgroup_skb/egress")
int reply_left(struct __sk_buff *skb)
{
    struct bpf_sock *socket = socket_of(skb);
    u64 *since = socket ? bpf_sk_storage_get(&asked_at, socket, NULL, 0) : NULL;
    if (!since || *since == 0 || is_empty_tcp(skb))
        return PASS;
    u64 microseconds = (bpf_ktime_get_ns() - *since) / 1000;
    *since = 0;
    if (microseconds < LONGEST_RESPONSE_US)
        record(bpf_skb_cgroup_id(skb), microseconds);
    return PASS;
}
