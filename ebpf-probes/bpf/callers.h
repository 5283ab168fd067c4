// Finds the tenant of each TCP connection to a split server.
//
// A caller on this host is known by its cgroup. Its packet passes the egress hook just before it
// reaches the server's socket, and both ends know the client's first sequence number, which NAT
// leaves alone. The agent says who a caller on another host is. Any other is known by its address.
#pragma once
#include "calls.h"
#include "request_hold.h"
#include "transactions.h"

enum { SENDERS = 16384, MAX_REMOTE_CALLERS = 32768, MAX_ADDRESS_RULES = 4096 };

struct sender {
    u64 first_seq;
    u64 cgroup;
    u64 socket;
};

// Of two connections with the same slot, the later one has it.
MAP(senders, MAP_ARRAY, u32, struct sender, SENDERS, 0);

struct address_key {
    u32 prefix_bits;
    u32 words[4];
};

// These two lead to the agent's number for a workflow.
MAP(remote_callers, MAP_HASH, u64, u64, MAX_REMOTE_CALLERS, MAP_NO_PREALLOC);
MAP(address_rules, MAP_LPM_TRIE, struct address_key, u64, MAX_ADDRESS_RULES, MAP_NO_PREALLOC);

INLINE struct sender *sender_slot(u32 first_seq)
{
    u32 slot = hash24(first_seq) % SENDERS;
    return bpf_map_lookup_elem(&senders, &slot);
}

// For a packet that goes out.
INLINE void note_sender(struct __sk_buff *skb, struct tcp_sock *tcp, u64 cgroup)
{
    if (is_accepted(tcp))
        return;
    u32 first_seq = first_sent_by(tcp) + SYN_OR_FIN;
    struct sender *sender = sender_slot(first_seq);
    if (sender && (sender->first_seq != first_seq || sender->cgroup != cgroup)) {
        sender->first_seq = 0;
        sender->cgroup = cgroup;
        sender->socket = bpf_get_socket_cookie(skb);
        __sync_lock_test_and_set(&sender->first_seq, (u64)first_seq);
    }
}

// Fills in the caller, if it is on this host.
INLINE void find_sender(struct socket_tag *tag, u32 first_seq)
{
    struct sender *sender = sender_slot(first_seq);
    if (!sender || sender->first_seq != first_seq)
        return;
    u64 cgroup = *(volatile u64 *)&sender->cgroup, socket = *(volatile u64 *)&sender->socket;
    if (*(volatile u64 *)&sender->first_seq == first_seq) {
        tag->caller = cgroup;
        tag->caller_socket = socket;
    }
}

// Anybody can call from many addresses. So once a server has many tenants, a new address gets an ID
// by chance, with each request, and none gets one from the second half of the server's IDs.
INLINE bool admits_address(u64 server)
{
    enum { FEW_TENANTS = 256, ODDS = 64 };
    u64 *count = bpf_map_lookup_elem(&tenant_counts, &server);
    return !count || *count < FEW_TENANTS ||
           (*count < TENANTS_PER_SERVER / 2 && bpf_get_prandom_u32() % ODDS == 0);
}

// For a packet that comes in. Not static, like the others below: the verifier then checks it once.
__attribute__((noinline)) u32 tenant_of_address(struct __sk_buff *skb, u64 server, bool is_request)
{
    struct address_key address = {.prefix_bits = 128, .words = {0, 0, __builtin_bswap32(0xffff)}};
    u8 version = 0;
    bpf_skb_load_bytes(skb, 0, &version, sizeof(version));
    if (version >> 4 == 4)
        bpf_skb_load_bytes(skb, 12, &address.words[3], sizeof(u32));
    else
        bpf_skb_load_bytes(skb, 8, address.words, sizeof(address.words));

    u64 *named = bpf_map_lookup_elem(&address_rules, &address);
    struct tenant_key key = {server, named ? TENANT_NAMED : TENANT_ADDRESS, {}};
    if (named)
        key.detail[0] = *named;
    else
        // NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.*): BPF has no checked variant
        __builtin_memcpy(key.detail, address.words, sizeof(key.detail));
    u32 *known = bpf_map_lookup_elem(&tenant_of_key, &key);
    if (known)
        return *known;
    if (named || (is_request && admits_address(server)))
        return tenant_of(&key, NULL);
    return is_request ? OTHER_TENANTS : NO_TENANT;
}

// Tags a connection from a packet that comes in, and returns its tenant.
INLINE u32 identify_caller(struct __sk_buff *skb, struct socket_tag *tag, u64 server,
                           u64 connection, bool is_request)
{
    if (!tag->caller)
        find_sender(tag, connection >> 32);
    struct tenant *known = tag->tenant == OTHER_TENANTS ? NULL : tenant_at(tag->tenant);
    u64 kind = known ? known->key.kind : TENANT_ADDRESS;
    if (tag->caller) {
        if (kind != TENANT_CGROUP && kind != TENANT_UNLINKED)
            tag->tenant = tenant_of_local_caller(server, tag->caller);
        return tag->tenant;
    }
    connection &= ~CALL_IS_LOCAL;
    u64 *named = bpf_map_lookup_elem(&remote_callers, &connection);
    if (named && (!known || kind != TENANT_NAMED || known->key.detail[0] != *named))
        tag->tenant = tenant_known_as(server, TENANT_NAMED, *named);
    else if (!known)
        tag->tenant = tenant_of_address(skb, server, is_request);
    return tag->tenant;
}

// A connection has no socket yet when its first request may come, so its SYN is looked at.
__attribute__((noinline)) u32 on_new_caller(struct __sk_buff *skb, const struct segment *segment,
                                            u64 server)
{
    struct socket_tag tag = {};
    if (!segment)
        return NO_TENANT;
    find_sender(&tag, segment->seq);
    u32 tenant = tag.caller ? tenant_of_local_caller(server, tag.caller)
                            : tenant_of_address(skb, server, false);
    if ((segment->flags & TCP_SYN) && limited_tenant(tenant))
        note_tenant_flow(skb, IN, (struct tenant_flow){tenant, FLOW_OPENING, segment->seq});
    return tenant;
}

__attribute__((noinline)) int on_reply_to_caller(struct __sk_buff *skb,
                                                 const struct segment *segment,
                                                 struct socket_tag *tag, bool is_first)
{
    if (!segment || !tag)
        return 0;
    if (is_first) {
        struct prefix prefix;
        peek(skb, segment, 0, &prefix);
        tag->protocol = protocol_of(&prefix, segment->length);
    }
    if (tag->is_backend || !limited_tenant(tag->tenant))
        return 0;
    bool is_between = ends_between_transactions(skb, segment, tag);
    if (tag->is_tls)
        note_unheld(tag->tenant, UNHELD_TLS);
    u32 state = is_between ? FLOW_BETWEEN_REQUESTS : FLOW_IN_REQUEST;
    return note_tenant_flow(skb, OUT, (struct tenant_flow){tag->tenant, state, end_of(segment)});
}

// For a connection that a server has accepted, which is split by client and in the cgroup `owner`.
__attribute__((noinline)) u32 tenant_of_caller(struct __sk_buff *skb, u64 owner, u32 direction)
{
    struct tcp_sock *tcp = tcp_socket_of(skb);
    struct segment segment = {};
    if (!tcp || !parse_segment(skb, &segment))
        return NO_TENANT;
    if (is_listener(tcp))
        return direction == IN ? on_new_caller(skb, &segment, owner) : NO_TENANT;

    struct socket_tag *tag = bpf_sk_storage_get(&socket_tenants, tcp, NULL, STORAGE_CREATE);
    if (!tag)
        return NO_TENANT;
    if (direction == IN) {
        if (segment.length && !tag->arrived_at)
            tag->arrived_at = bpf_ktime_get_ns();
        return identify_caller(skb, tag, owner, number_of_connection(tcp), segment.length);
    }
    if (segment.length)
        on_reply_to_caller(skb, &segment, tag, segment.seq == first_sent_by(tcp));
    return unless_void(tag->carried ? tag->carried : tag->tenant);
}

// The tenant that a packet of a socket in the cgroup `owner` is charged to.
INLINE u32 tenant_of_packet(struct __sk_buff *skb, struct tcp_sock *tcp, u64 owner, u32 direction)
{
    if (is_accepted(tcp) && is_split_by_client(owner))
        return tenant_of_caller(skb, owner, direction);
    struct socket_tag *tag = bpf_sk_storage_get(&socket_tenants, tcp, NULL, 0);
    return tag ? unless_void(tag->tenant) : NO_TENANT;
}
