// Network limits, which delay packets in a netfilter queue that the agent serves.
//
// The programs at the sockets know a packet's owner but cannot hold it. They note who owns each
// flow, and charge whatever passes. The netfilter matches run just before them in both directions,
// and pick out the packets that have to wait.
#pragma once
#include "bucket.h"
#include "flow.h"

enum { MAX_FLOWS = 16384, PORT_HASHES = 16384, MAX_NAMESPACES = 4096, LARGEST_SMALL_PACKET = 1024 };
enum { MAX_CGROUP_DEPTH = 32 };

// How long a namespace may take to get its queue. Far too short for drops to end a connection.
#define QUEUE_SETUP_NS 2000000000ULL
// After this long, a flow's ports may have passed to another workflow unnoticed.
#define UDP_IDLE_NS 2000000000ULL
#define TCP_IDLE_NS 60000000000ULL
// Longer than that, and than the agent lets any flow wait.
#define PORT_IDLE_NS 120000000000ULL

// When each lapses unless the agent renews it.
MAP(leases, MAP_ARRAY, u32, u64, LEASES, MAP_MMAPABLE);

MAP(flows, MAP_LRU_HASH, struct flow_key, struct flow, MAX_FLOWS, 0);

// When a flow was last noted, by its local port. It spares most other packets the table above.
MAP(ports_seen_at, MAP_ARRAY, u32, u64, PORT_HASHES, 0);

// How many packets the flows with each hash have in a queue. The agent subtracts those that leave.
MAP(queued_packets, MAP_ARRAY, u32, u64, FLOW_HASHES, MAP_MMAPABLE);

// The network namespaces in which a limit has been near, and an event for each new one.
MAP(namespaces, MAP_HASH, u32, struct namespace_state, MAX_NAMESPACES, MAP_NO_PREALLOC);
struct {
    MAP_NUMBER(type, MAP_RINGBUF);
    MAP_NUMBER(max_entries, 16 * MAX_NAMESPACES);
} new_namespaces SEC(".maps");

INLINE u64 lease_end(u32 lease)
{
    u64 *end = bpf_map_lookup_elem(&leases, &lease);
    return end ? *end : 0;
}

INLINE u64 newest_known(void)
{
    u32 only = 0;
    u64 *newest = bpf_map_lookup_elem(&newest_known_cgroup, &only);
    return newest ? *newest : 0;
}

// The owner, or for a new cgroup the nearest above it that the agent knows.
// Not static: the verifier then checks the caller once, not once for each turn of this loop.
__attribute__((noinline)) u64 known_ancestor_of(struct __sk_buff *skb, u64 owner)
{
    u64 newest = newest_known(), known = OWNER_NONE;
    if (owner <= newest)
        return owner;
    for (int level = 0; level < MAX_CGROUP_DEPTH; level++) {
        u64 ancestor = bpf_skb_ancestor_cgroup_id(skb, level);
        if (ancestor == 0 || ancestor > newest)
            break;
        known = ancestor;
    }
    return known;
}

INLINE u64 *port_seen_at(const struct flow_key *key)
{
    u32 hash = hash24(key->local_port) % PORT_HASHES;
    return bpf_map_lookup_elem(&ports_seen_at, &hash);
}

// Says whether the flow was known, and so whether the matches have seen this packet.
INLINE bool note_owner(const struct flow_key *key, u64 owner, u64 known_ancestor, u64 now)
{
    u64 *port = port_seen_at(key);
    if (port && *port != now)
        *port = now;
    struct flow *known = bpf_map_lookup_elem(&flows, key);
    if (known && known->owner == owner) {
        known->seen_at = now;
        return true;
    }
    struct flow flow = {.owner = owner, .known_ancestor = known_ancestor, .seen_at = now};
    bpf_map_update_elem(&flows, key, &flow, UPDATE_ANY);
    return false;
}

enum queue_state { BEING_SET_UP, SERVED, UNAVAILABLE };

// Asks the agent for a queue if the namespace has none.
INLINE enum queue_state need_queue(u32 namespace, u64 net, u64 now)
{
    u64 cookie = 0;
    READ_FIELD(cookie, struct net, net, net_cookie);
    struct namespace_state *state = bpf_map_lookup_elem(&namespaces, &namespace);
    if (!state || state->cookie != cookie) {
        struct namespace_state fresh = {cookie, now, now, QUEUE_ASKED};
        if (bpf_map_update_elem(&namespaces, &namespace, &fresh, UPDATE_ANY))
            return UNAVAILABLE;
        bpf_ringbuf_output(&new_namespaces, &namespace, sizeof(namespace), 0);
        return BEING_SET_UP;
    }
    if (state->needed_at != now)
        state->needed_at = now;
    if (state->queue == QUEUE_GRANTED)
        return now < lease_end(QUEUE_LEASE) ? SERVED : UNAVAILABLE;
    bool is_due = state->queue == QUEUE_ASKED && now < state->asked_at + QUEUE_SETUP_NS;
    return is_due ? BEING_SET_UP : UNAVAILABLE;
}

// Records where traffic escapes, so that the agent can name the cause.
__attribute__((noinline)) int note_escape(u32 innermost, u32 namespace)
{
    struct bucket *bucket = bucket_at(innermost);
    for (int depth = 0; depth < MAX_NESTING && bucket; depth++) {
        bucket->escaped_in = namespace;
        bucket = bucket_at(bucket->parent);
    }
    return 0;
}

INLINE bool port_is_tracked(const struct flow_key *key)
{
    u64 *port = port_seen_at(key);
    return port && *port && bpf_ktime_get_coarse_ns() < *port + PORT_IDLE_NS;
}

// UDP has no handshake to show that a port is no longer a limited workflow's.
INLINE void note_unlimited(struct __sk_buff *skb, struct bpf_sock *socket, u64 owner, u32 direction)
{
    struct headers headers = {};
    if (socket->protocol != PROTOCOL_UDP || !parse(skb, direction, &headers) ||
        !port_is_tracked(&headers.key))
        return;
    headers.key.namespace = namespace_at(net_of_socket(socket));
    struct flow *flow = bpf_map_lookup_elem(&flows, &headers.key);
    if (flow && flow->owner != owner)
        bpf_map_delete_elem(&flows, &headers.key);
}

// At the socket: charges a packet, or refuses one that is over the limit and could not be queued.
INLINE bool admit(struct __sk_buff *skb, u64 owner, u32 direction)
{
    u64 limits_end = lease_end(LIMIT_LEASE);
    struct bpf_sock *socket = socket_of(skb);
    if (!socket)
        return true;
    u64 ancestor = known_ancestor_of(skb, owner);
    struct owner_buckets *limited = bpf_map_lookup_elem(&buckets_of_owner, &ancestor);
    if (!limited) {
        note_unlimited(skb, socket, owner, direction);
        return true;
    }
    // A tick is little beside a burst, and this clock is much the cheaper one.
    u64 now = bpf_ktime_get_coarse_ns();
    u32 innermost = limited->innermost[direction];
    if (innermost == NO_BUCKET || now > limits_end)
        return true;
    if (!has_reached(innermost, NEAR_LIMIT, now)) {
        charge(innermost, skb->len, LOW, now);
        return true;
    }

    struct headers headers = {};
    bool is_flow = parse(skb, direction, &headers), is_tcp = socket->protocol == IPPROTO_TCP;
    u64 net = net_of_socket(socket);
    u32 namespace = headers.key.namespace = namespace_at(net);
    bool was_seen_by_hook = is_flow && note_owner(&headers.key, owner, ancestor, now);
    // Charging for bare ACKs would make traffic in one direction choke the other.
    if (headers.is_bare_ack)
        return true;

    enum level charge_until = IN_DEBT;
    switch (need_queue(namespace, net, now)) {
    case BEING_SET_UP:
        // TCP sends a refused packet again before any other. But one that is lost on its way in
        // leaves a gap, and all that is queued after it is useless until that is filled.
        if (is_tcp && direction == IN)
            break;
        if (skb->len > LARGEST_SMALL_PACKET && has_reached(innermost, EMPTY, now))
            return false;
        break;
    case SERVED:
        if (!is_tcp && !was_seen_by_hook && !may_bypass(innermost, skb->len, now))
            return false;
        break;
    case UNAVAILABLE:
        note_escape(innermost, namespace);
        charge_until = EMPTY;
        break;
    }
    charge(innermost, skb->len, charge_until, now);
    return true;
}

// Not static: the verifier then checks each once, and it has a stack of its own.
__attribute__((noinline)) int admit_out(struct __sk_buff *skb, u64 owner)
{
    return admit(skb, owner, OUT);
}

__attribute__((noinline)) int admit_in(struct __sk_buff *skb, u64 owner)
{
    return admit(skb, owner, IN);
}

// What admit() does for a TCP packet with no limit, or with one that is far off, in two calls where
// that makes seven. Says whether it was such a packet.
INLINE bool admit_at_once(struct __sk_buff *skb, u64 owner, u32 direction)
{
    if (owner > newest_known())
        return false;
    struct owner_buckets *limited = bpf_map_lookup_elem(&buckets_of_owner, &owner);
    struct bucket *bucket = limited ? bucket_at(limited->innermost[direction]) : NULL;
    if (!bucket)
        return true;
    u64 now = bpf_ktime_get_coarse_ns();
    if (bucket->parent != NO_BUCKET || now > lease_end(LIMIT_LEASE) ||
        level_of(bucket, now) != AMPLE)
        return false;
    charge_one(bucket, skb->len, LOW, now);
    return true;
}

INLINE bool is_admitted(struct __sk_buff *skb, bool is_tcp, u64 owner, u32 direction)
{
    if (!lease_end(LIMIT_LEASE) || (is_tcp && admit_at_once(skb, owner, direction)))
        return true;
    return (direction == OUT ? admit_out : admit_in)(skb, owner);
}

// Whether an owner's packets wait at a limit now.
// Not static: the verifier then checks it once.
__attribute__((noinline)) int is_held_back(u64 owner, u32 direction)
{
    struct owner_buckets *limited = bpf_map_lookup_elem(&buckets_of_owner, &owner);
    struct bucket *bucket = limited ? bucket_at(limited->innermost[direction & 1]) : NULL;
    u64 now = bucket ? bpf_ktime_get_coarse_ns() : 0;
    for (int depth = 0; depth < MAX_NESTING && bucket; depth++) {
        if (level_of(bucket, now) >= LOW)
            return true;
        bucket = bucket_at(bucket->parent);
    }
    return false;
}

// At a netfilter hook: whether a packet goes to the queue.
INLINE bool must_wait(struct __sk_buff *skb, u32 direction)
{
    struct headers headers = {};
    if (!parse(skb, direction, &headers) || !port_is_tracked(&headers.key))
        return false;
    u32 namespace = headers.key.namespace = namespace_of_device(skb);
    struct flow *flow = bpf_map_lookup_elem(&flows, &headers.key);
    if (!flow)
        return false;
    if (headers.is_syn) {
        // The new connection may be somebody else's.
        bpf_map_delete_elem(&flows, &headers.key);
        return false;
    }

    u64 now = bpf_ktime_get_coarse_ns();
    u32 hash = hash_of(&headers.key, direction);
    u64 *queued = bpf_map_lookup_elem(&queued_packets, &hash);
    if (!queued || now > lease_end(QUEUE_LEASE))
        return false;
    // No packet overtakes its own flow, even once its limit has ended. Not even an ACK may: the
    // peer discards data whose acknowledgement number has fallen more than a window behind.
    if (*queued == 0) {
        u64 max_idle = headers.key.protocol == PROTOCOL_UDP ? UDP_IDLE_NS : TCP_IDLE_NS;
        if (now > flow->seen_at + max_idle) {
            bpf_map_delete_elem(&flows, &headers.key);
            return false;
        }
        u64 owner = flow->owner > newest_known() ? flow->known_ancestor : flow->owner;
        struct owner_buckets *limited = bpf_map_lookup_elem(&buckets_of_owner, &owner);
        if (!limited || headers.is_bare_ack || now > lease_end(LIMIT_LEASE) ||
            !has_reached(limited->innermost[direction], LOW, now))
            return false;
    }
    struct namespace_state *state = bpf_map_lookup_elem(&namespaces, &namespace);
    if (!state || state->queue != QUEUE_GRANTED)
        return false;
    ATOMIC_ADD(*queued, 1);
    return true;
}

// At the input hook, for UDP: the owner of a socket whose queue is full, or OWNER_NONE. Nothing
// slows the sender of a flood down, and the agent could not discard its packets as cheaply.
INLINE u64 owner_if_flooded(struct __sk_buff *skb)
{
    struct headers headers = {};
    if (!parse(skb, IN, &headers) || !port_is_tracked(&headers.key))
        return OWNER_NONE;
    headers.key.namespace = namespace_of_device(skb);
    struct flow *flow = bpf_map_lookup_elem(&flows, &headers.key);
    bool is_flooded = flow && flow->full_until && bpf_ktime_get_ns() < flow->full_until;
    return is_flooded ? flow->owner : OWNER_NONE;
}
