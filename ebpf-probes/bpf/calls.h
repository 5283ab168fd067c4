// Who calls whom. Each end of a connection that has carried a reply leaves its owner in a table,
// under a number that both ends work out alike. The agent pairs the ends, and empties the table.
//
// The table is a sample: of two connections with the same slot, the later one has it.
#pragma once
#include "kernel.h"
#include "layout.h"

enum { AF_UNIX = 1 };

MAP(call_ends, MAP_ARRAY, u32, struct call_end, 2 * CALL_SLOTS, MAP_MMAPABLE);

// Not static: the verifier then checks it once.
__attribute__((noinline)) int note_end(u64 connection, u32 role, u64 owner)
{
    u32 slot = 2 * (hash24(connection) % CALL_SLOTS) + (role & 1);
    struct call_end *end = bpf_map_lookup_elem(&call_ends, &slot);
    if (end && end->connection != connection) {
        end->owner = owner;
        end->check = connection ^ (owner * HASH_FACTOR);
        end->connection = connection;
    }
    return 0;
}

// For a packet that goes out. A TCP connection is known by its first sequence numbers, which NAT
// leaves alone, and which can be worked out on a connection that is older than the probe.
INLINE void note_tcp_call(struct tcp_sock *tcp, u64 owner, bool is_looped)
{
    enum { SYN_OR_FIN = 1 };
    u32 first_received = tcp->rcv_nxt - (u32)tcp->bytes_received;
    u32 first_sent = tcp->snd_una - (u32)tcp->bytes_acked;
    // An accepted socket inherits its listener's backlog.
    bool is_server = tcp->inet_conn.icsk_inet.sk.sk_max_ack_backlog;
    u64 replied = is_server ? tcp->write_seq - first_sent : tcp->bytes_received;
    if (replied <= SYN_OR_FIN)
        return;
    // Only a client counts its SYN among the bytes that are acknowledged.
    u64 connection = is_server ? (u64)first_received << 32 | first_sent
                               : (u64)(first_sent + SYN_OR_FIN) << 32 | first_received;
    note_end((connection & ~CALL_IS_LOCAL) | (is_looped ? CALL_IS_LOCAL : 0),
             is_server ? CALL_SERVER : CALL_CLIENT, owner);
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

// For a message from `sender` that `reader` has read. A Unix connection is known by its listener
// and its client's cgroup, which both of its sockets carry.
INLINE void note_unix_call(u64 sender, u64 reader)
{
    u64 listener = listener_of(sender), peer = 0, cgroup = 0;
    u32 role = listener ? CALL_CLIENT : CALL_SERVER;
    if (!listener) {
        READ_FIELD(peer, struct unix_sock, sender, peer);
        listener = peer ? listener_of(peer) : 0;
    }
    READ_FIELD(cgroup, struct sock, sender, sk_cgrp_data.cgroup);
    if (listener)
        note_end((listener * HASH_FACTOR + cgroup) | CALL_IS_LOCAL, role, reader);
}
