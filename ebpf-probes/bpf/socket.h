// What both the packet hooks and the tracepoints work out from a socket.
#pragma once
#include "kernel.h"

enum { SYN_OR_FIN = 1 };

// An accepted socket inherits its listener's backlog, and one that has connected has none. Unlike
// the handshake, that can be seen on a connection that is older than the probe.
INLINE bool is_accepted(struct tcp_sock *tcp)
{
    return tcp->inet_conn.icsk_inet.sk.sk_max_ack_backlog;
}

INLINE bool is_listener(struct tcp_sock *tcp)
{
    return tcp->inet_conn.icsk_inet.sk.__sk_common.skc_state == TCP_LISTEN;
}

// Only a client counts its SYN among the bytes that are acknowledged.
INLINE u32 first_sent_by(struct tcp_sock *tcp)
{
    return tcp->snd_una - (u32)tcp->bytes_acked;
}

// The same at both ends: the first sequence numbers of the client and of the server. NAT leaves
// them alone, and they can be worked out on a connection that is older than the probe.
INLINE u64 number_of_connection(struct tcp_sock *tcp)
{
    u32 received = tcp->rcv_nxt - (u32)tcp->bytes_received, sent = first_sent_by(tcp);
    return is_accepted(tcp) ? (u64)received << 32 | sent
                            : (u64)(sent + SYN_OR_FIN) << 32 | received;
}

// The address of a Unix socket's listener, or 0 if it was not accepted. Only those share one.
INLINE u64 listener_of(u64 socket)
{
    u64 address = 0;
    int references = 0;
    READ_FIELD(address, struct unix_sock, socket, addr);
    if (address)
        READ_FIELD(references, struct unix_address, address, refcnt);
    return references > 1 ? address : 0;
}
