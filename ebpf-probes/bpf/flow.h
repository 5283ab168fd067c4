// Names the flow of a packet, in the same way at a socket and at a netfilter hook.
// src/flows.rs does the same for the packets that reach the agent.
#pragma once
#include "kernel.h"
#include "layout.h"
#include "packet.h"

enum { PROTOCOL_UDP = 17, IPV6_HEADER_BYTES = 40, TCP_FLAG_SYN = 2 };

struct headers {
    struct flow_key key;
    u32 seq, ack;
    bool is_syn;
    bool is_bare_ack; // or a FIN or a reset: TCP with no data, once the connection is open
};

// The inode number of a namespace, by which /proc knows it too.
INLINE u32 namespace_at(u64 net)
{
    u32 inode = 0;
    READ_FIELD(inode, struct net, net, ns.inum);
    return inode;
}

// The address of its `struct net`.
INLINE u64 net_of_socket(struct bpf_sock *socket)
{
    u64 net = 0;
    READ_FIELD(net, struct sock_common, address_of(socket), skc_net.net);
    return net;
}

INLINE u32 namespace_of_device(struct __sk_buff *skb)
{
    u64 device = 0, net = 0;
    READ_FIELD(device, struct sk_buff, address_of(skb), dev);
    READ_FIELD(net, struct net_device, device, nd_net.net);
    return namespace_at(net);
}

// Fills in all of zeroed `headers` but the namespace. Says whether the packet is TCP or UDP.
INLINE bool parse(struct __sk_buff *skb, u32 direction, struct headers *headers)
{
    struct flow_key *key = &headers->key;
    u32 *source = direction == OUT ? key->local : key->remote;
    u32 *destination = direction == OUT ? key->remote : key->local;
    union {
        u8 bytes[20];
        u16 ports[2];
        u32 words[5];
    } header;

    if (bpf_skb_load_bytes(skb, 0, &header, sizeof(header)))
        return false;
    bool v4 = header.bytes[0] >> 4 == 4;
    u32 ip_length = v4 ? (header.bytes[0] & 0xf) * 4 : IPV6_HEADER_BYTES;
    key->protocol = v4 ? header.bytes[9] : header.bytes[6];
    if (v4) {
        *source = header.words[3];
        *destination = header.words[4];
    } else {
        bpf_skb_load_bytes(skb, 8, source, sizeof(key->local));
        bpf_skb_load_bytes(skb, 24, destination, sizeof(key->local));
    }

    if (key->protocol == PROTOCOL_UDP) {
        if (bpf_skb_load_bytes(skb, ip_length, header.ports, sizeof(header.ports)))
            return false;
        // All of a socket's peers are one flow, or a server's every packet might be a flow's first.
        key->local_port = header.ports[direction == IN];
        key->remote[0] = key->remote[1] = key->remote[2] = key->remote[3] = 0;
        return true;
    }
    if (key->protocol != IPPROTO_TCP || bpf_skb_load_bytes(skb, ip_length, &header, sizeof(header)))
        return false;
    key->local_port = header.ports[direction == IN];
    key->remote_port = header.ports[direction == OUT];
    headers->seq = __builtin_bswap32(header.words[1]);
    headers->ack = __builtin_bswap32(header.words[2]);
    headers->is_syn = header.bytes[13] & TCP_FLAG_SYN;
    headers->is_bare_ack = !headers->is_syn && skb->len == ip_length + (header.bytes[12] >> 4) * 4;
    return true;
}

// An index below FLOW_HASHES.
INLINE u32 hash_of(const struct flow_key *key, u32 direction)
{
    union {
        struct flow_key key;
        u64 words[sizeof(*key) / sizeof(u64)];
    } copy = {*key};
    u64 hash = direction;
    for (u32 at = 0; at < sizeof(*key) / sizeof(u64); at++)
        hash = (hash ^ copy.words[at]) * HASH_FACTOR;
    return (hash >> 40) % FLOW_HASHES;
}
