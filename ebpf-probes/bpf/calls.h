// Who calls whom. Each end of a connection that has carried a reply leaves its owner in a table,
// under a number that both ends work out alike. The agent pairs the ends, and empties the table.
//
// The table is a sample: of two connections with the same slot, the later one has it.
#pragma once
#include "layout.h"
#include "socket.h"

MAP(call_ends, MAP_ARRAY, u32, struct call_end, 2 * CALL_SLOTS, MAP_MMAPABLE);

INLINE void note_end(u64 connection, u32 role, u64 owner)
{
    u32 slot = 2 * (hash24(connection) % CALL_SLOTS) + (role & 1);
    struct call_end *end = bpf_map_lookup_elem(&call_ends, &slot);
    if (end && (end->connection != connection || end->owner != owner)) {
        end->owner = owner;
        end->check = connection ^ (owner * HASH_FACTOR);
        end->connection = connection;
    }
}

// For a packet that goes out.
INLINE void note_tcp_call(struct tcp_sock *tcp, u64 owner, bool is_looped)
{
    bool is_server = is_accepted(tcp);
    u64 replied = is_server ? tcp->write_seq - first_sent_by(tcp) : tcp->bytes_received;
    if (replied <= SYN_OR_FIN)
        return;
    note_end((number_of_connection(tcp) & ~CALL_IS_LOCAL) | (is_looped ? CALL_IS_LOCAL : 0),
             is_server ? CALL_SERVER : CALL_CLIENT, owner);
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
