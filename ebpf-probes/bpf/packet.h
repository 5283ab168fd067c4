// What the packet probes need to know of a packet and its socket.
#pragma once
#include "bpf.h"

enum { IPPROTO_TCP = 6, LOOPBACK_INTERFACE = 1 };

// The packet's socket, unless it is only the stub of one that is opening or closing.
INLINE struct bpf_sock *socket_of(struct __sk_buff *skb)
{
    struct bpf_sock *socket = skb->sk;
    return socket ? bpf_sk_fullsock(socket) : NULL;
}

// The stack has put the headers in the packet's first piece, where they can be read in place.
INLINE bool is_empty_tcp(struct __sk_buff *skb)
{
    const u8 *ip = (void *)(u64)skb->data, *end = (void *)(u64)skb->data_end;
    if (ip + 10 > end)
        return false;
    bool v4 = ip[0] >> 4 == 4;
    u64 ip_length = v4 ? (ip[0] & 0xf) * 4 : 40;
    const u8 *tcp = ip + ip_length;
    if ((v4 ? ip[9] : ip[6]) != IPPROTO_TCP || tcp + 13 > end)
        return false;
    return skb->len == ip_length + (u64)(tcp[12] >> 4) * 4;
}
