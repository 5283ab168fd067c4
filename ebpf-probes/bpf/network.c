// Network bytes and packets of every IPv4 and IPv6 socket, and the limits on them.
//
// The programs hang on the watched cgroup, below every way of sending and above every device.
// Since they are attached by link, they and their limits vanish with the agent.
//
// A call costs more than all that most packets need, above all with the kernel's mitigations on. So
// each part that few packets need is behind a test that makes none.
#include "callers.h"
#include "calls.h"
#include "counter_map.h"
#include "limit.h"
#include "owner.h"
#include "packet.h"
#include "response.h"
#include "stamps.h"
#include "table.h"
#include "task_tag.h"

// DROP_OUT tells TCP of congestion. A plain 0 would hand the sender EPERM.
enum { DROP_IN = 0, PASS = 1, DROP_OUT = 2 };
enum { LEAST_QUEUE_US = 300, TRIPS_PER_UPDATE = 64 };

// An owner that overrides the socket's cgroup. Accepted sockets inherit it.
MAP(socket_tags, MAP_SK_STORAGE, int, u64, 0, MAP_NO_PREALLOC | MAP_CLONE);

// Whether the agent has ever set one.
MAP(has_socket_tags, MAP_ARRAY, u32, u64, 1, 0);

MAP(trips, MAP_ARRAY, u32, struct row, MAX_SHARDS, MAP_MMAPABLE);

// A packet has no process, so its socket is looked for in the counter maps of its cgroup's daemons.
MAP(daemons_in_cgroup, MAP_HASH, u64, struct cgroup_daemons, MAX_COUNTER_MAPS, 0);

INLINE u64 owner_of_packet(struct __sk_buff *skb, struct tcp_sock *tcp)
{
    u32 only = 0;
    u64 *has_tags = bpf_map_lookup_elem(&has_socket_tags, &only);
    struct bpf_sock *socket = has_tags && *has_tags ? socket_of(skb) : NULL;
    u64 *tag = socket ? bpf_sk_storage_get(&socket_tags, socket, NULL, 0) : NULL;
    if (tag)
        return *tag;
    return tcp ? tcp->inet_conn.icsk_inet.sk.sk_cgrp_data.cgroup->kn->id : bpf_skb_cgroup_id(skb);
}

// Says whether the socket has a slot in this daemon's counter map.
// Not static: the verifier then checks it once, not once for each turn of the caller's loop.
__attribute__((noinline)) int add_to_counters(u32 process, u64 cookie, u32 direction, u32 bytes)
{
    struct counter_map *counter_map = counter_map_of(process);
    u64 slot =
        counter_map ? find_slot(counter_map->socket_ids, SOCKET_SLOTS, cookie) : SOCKET_SLOTS;
    if (slot >= SOCKET_SLOTS)
        return false;
    ATOMIC_ADD(counter_map->sockets[slot].counters[NET_BYTES + (direction & 1)], bytes);
    ATOMIC_ADD(counter_map->sockets[slot].counters[NET_PACKETS + (direction & 1)], 1);
    return true;
}

__attribute__((noinline)) int count_for_daemon(struct __sk_buff *skb, u64 owner, u32 direction)
{
    struct cgroup_daemons *daemons = bpf_map_lookup_elem(&daemons_in_cgroup, &owner);
    u64 cookie = daemons ? bpf_get_socket_cookie(skb) : 0;
    for (int at = 0; cookie && at < MAX_COUNTER_MAPS_IN_CGROUP && daemons->processes[at]; at++)
        if (add_to_counters(daemons->processes[at], cookie, direction, skb->len))
            break;
    return 0;
}

// The queue on the way out shows in the round trips of TCP, as their excess over the least one.
// Says whether this connection meets it. Its length is taken only from those with two segments in
// flight, since with fewer a delayed ACK would pass for a queue, and not from those that wait at a
// limit of their own.
INLINE bool sample_queue(struct tcp_sock *tcp, u64 owner)
{
    u64 usual = tcp->srtt_us / 8, least = tcp->rtt_min.s[0].v;
    u32 shard = own_shard(), first = 0;
    struct row *row = bpf_map_lookup_elem(&trips, &shard);
    struct row *common = bpf_map_lookup_elem(&trips, &first);
    if (usual < least || !row || !common)
        return false;
    u64 queueing = usual - least, last = common->counters[LAST_QUEUEING];
    if (tcp->snd_nxt - tcp->snd_una >= 2 * tcp->mss_cache &&
        !(lease_end(LIMIT_LEASE) && is_held_back(owner, OUT))) {
        ATOMIC_ADD(row->counters[TRIPS], 1);
        ATOMIC_ADD(row->counters[TRIP_TIME], usual);
        ATOMIC_ADD(row->counters[TRIP_QUEUEING], queueing);
        ATOMIC_ADD(row->counters[TRIP_QUEUEING_SQUARED], queueing * queueing);
        if (row->counters[TRIPS] % TRIPS_PER_UPDATE == 1)
            common->counters[LAST_QUEUEING] = queueing;
    }
    return queueing > LEAST_QUEUE_US && queueing > last / 4;
}

// `charged` is the owner, with its tenant if it has one.
INLINE void count_packet(struct __sk_buff *skb, struct tcp_sock *tcp, u64 charged, u32 direction)
{
    struct row *row = row_of(charged, 0);
    if (!row)
        return;
    bool is_looped = direction == OUT && skb->ifindex == LOOPBACK_INTERFACE;
    ATOMIC_ADD(row->counters[is_looped ? NET_LOOPBACK_BYTES : NET_BYTES + direction], skb->len);
    ATOMIC_ADD(row->counters[is_looped ? NET_LOOPBACK_PACKETS : NET_PACKETS + direction], 1);
    if (direction == OUT && !is_looped && tcp && !sample_queue(tcp, cgroup_in(charged)))
        ATOMIC_ADD(row->counters[NET_UNQUEUED_PACKETS], 1);
    if (may_be_daemon(cgroup_in(charged)))
        count_for_daemon(skb, cgroup_in(charged), direction);
    debit(charged, POINT_NET_OUT + direction, 0, skb->len);
}

// Not static: the verifier then checks it once.
__attribute__((noinline)) int count_drop(u64 owner)
{
    struct row *row = row_of(owner, 0);
    if (row)
        ATOMIC_ADD(row->counters[NET_DROPS], 1);
    return row != NULL;
}

// Says whether the packet may pass.
INLINE bool meter(struct __sk_buff *skb, u32 direction)
{
    struct tcp_sock *tcp = tcp_socket_of(skb);
    u64 owner = owner_of_packet(skb, tcp), charged = owner;
    if (tcp && direction == OUT && splits_clients())
        note_sender(skb, tcp, owner);
    if (tcp && may_be_split(owner))
        charged = with_tenant(owner, tenant_of_packet(skb, tcp, owner, direction));
    if (!is_admitted(skb, tcp != NULL, owner, direction)) {
        count_drop(charged);
        return false;
    }
    if (tcp && direction == OUT)
        note_tcp_call(tcp, charged, skb->ifindex == LOOPBACK_INTERFACE);
    if (tcp && is_accepted(tcp))
        time_response(skb, tcp, charged, direction);
    count_packet(skb, tcp, charged, direction);
    return true;
}

SEC("cgroup_skb/egress")
int net_out(struct __sk_buff *skb)
{
    return meter(skb, OUT) ? PASS : DROP_OUT;
}

SEC("cgroup_skb/ingress")
int net_in(struct __sk_buff *skb)
{
    return meter(skb, IN) ? PASS : DROP_IN;
}

// Unix sockets have no hook of their own. This one runs in whoever has read a message to its end.
SEC("tp_btf/consume_skb")
int unix_message_read(const u64 *args)
{
    struct sock *sender = ((struct sk_buff *)args[0])->sk;
    if (!FIELD_EXISTS(struct unix_sock, peer) || !sender ||
        sender->__sk_common.skc_family != AF_UNIX)
        return 0;
    // The agent takes the calls once a second, and this notes each connection every 17 ms.
    struct task_struct *task = bpf_get_current_task_btf();
    u64 reader = owner_of_work(task), key = number_of(sender) + reader * HASH_FACTOR;
    u64 *handled = stamp_slot(key), stamp = key + coarse_time_of(task);
    if (!handled || *handled == stamp)
        return 0;
    *handled = stamp;
    if (reader != OWNER_NONE)
        note_unix_call(address_of(sender), reader);
    return 0;
}

// Netfilter's `bpf` match runs these three, in the namespaces that have a queue.

SEC("socket")
int must_wait_out(struct __sk_buff *skb)
{
    return must_wait(skb, OUT);
}

SEC("socket")
int must_wait_in(struct __sk_buff *skb)
{
    return must_hold_request(skb) || must_wait(skb, IN);
}

SEC("socket")
int must_drop_in(struct __sk_buff *skb)
{
    return count_drop(owner_if_flooded(skb));
}
