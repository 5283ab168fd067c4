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

INLINE struct tcp_sock *tcp_socket_of(struct __sk_buff *skb)
{
    struct bpf_sock *socket = skb->sk;
    return socket ? bpf_skc_to_tcp_sock(socket) : NULL;
}
