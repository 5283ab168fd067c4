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

INLINE bool is_empty_tcp(struct __sk_buff *skb)
{
    u8 ip[10] = {}, data_offset = 0;
    bpf_skb_load_bytes(skb, 0, ip, sizeof(ip));
    bool v4 = ip[0] >> 4 == 4;
    u32 ip_length = v4 ? (ip[0] & 0xf) * 4 : 40;
    if ((v4 ? ip[9] : ip[6]) != IPPROTO_TCP)
        return false;
    bpf_skb_load_bytes(skb, ip_length + 12, &data_offset, 1);
    return skb->len == ip_length + (data_offset >> 4) * 4;
}
