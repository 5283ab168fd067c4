// The response time of TCP servers: from the first byte of a request to the last of the reply.
//
// A request is seen as it reaches the socket, before the server wakes, so its wait for a CPU or a
// worker is included. This file finds each packet's connection, and connection.h follows it.
//
// This runs inside the network programs, since two more on each packet would cost more than it
// does.
#pragma once
#include "connection.h"
#include "socket.h"

enum { MAX_EARLY_CONNECTIONS = 4096 };

MAP(connections, MAP_SK_STORAGE, int, struct connection, 0, MAP_NO_PREALLOC);

struct early_key {
    u32 first_seq;
    u16 client_port;
    u16 server_port;
};

// With TCP_DEFER_ACCEPT, Fast Open or SYN cookies, the first data comes to the listener, before the
// connection has a socket. Its state waits here for that.
MAP(early_connections, MAP_LRU_HASH, struct early_key, struct connection, MAX_EARLY_CONNECTIONS, 0);

INLINE struct tcp_sock *server_side(struct bpf_sock *socket)
{
    struct tcp_sock *tcp = bpf_skc_to_tcp_sock(socket);
    return tcp && is_accepted(tcp) ? tcp : NULL;
}

INLINE void note_early_data(struct __sk_buff *skb, const struct segment *segment, u64 owner)
{
    static const struct connection fresh;
    struct early_key key = {segment->seq, segment->source_port, segment->destination_port};
    if (bpf_map_update_elem(&early_connections, &key, &fresh, UPDATE_IF_ABSENT))
        return;
    struct connection *connection = bpf_map_lookup_elem(&early_connections, &key);
    if (connection)
        on_client_data(skb, connection, segment, owner, bpf_ktime_get_ns());
}

// Shows the agent a request that began at `now`. The ports pick the slot, so it stays in cache.
INLINE void publish_if_new(struct connection *connection, const struct segment *segment, u64 now)
{
    // Under TLS only its length shows what may be MySQL's message, which must not become pending.
    if (connection->tls.phase && connection->request_size == MYSQL_STATEMENT_CLOSE)
        return;
    if (is_open(connection) && connection->request.times.began_at == now)
        publish_request(&connection->request,
                        hash24((u64)segment->source_port * segment->destination_port));
}

INLINE struct connection *connection_of(struct bpf_sock *socket, struct tcp_sock *tcp,
                                        const struct segment *segment, u32 direction)
{
    struct connection *connection = bpf_sk_storage_get(&connections, socket, NULL, 0);
    if (connection)
        return connection;
    struct early_key key = {
        .first_seq = tcp->rcv_nxt - (u32)tcp->bytes_received,
        .client_port = direction == IN ? segment->source_port : segment->destination_port,
        .server_port = direction == IN ? segment->destination_port : segment->source_port,
    };
    struct connection *early = bpf_map_lookup_elem(&early_connections, &key);
    connection = bpf_sk_storage_get(&connections, socket, early, STORAGE_CREATE);
    if (!connection)
        return NULL;
    connection->sent = tcp->snd_una;
    if (early) {
        bpf_map_delete_elem(&early_connections, &key);
        publish_if_new(connection, segment, connection->request.times.began_at);
    } else {
        connection->received = tcp->rcv_nxt;
    }
    return connection;
}

INLINE void note_request(struct __sk_buff *skb, struct bpf_sock *socket, u64 owner)
{
    struct tcp_sock *tcp = server_side(socket);
    struct segment segment = {};
    if (!tcp || !parse_segment(skb, &segment))
        return;
    if (socket->state == TCP_LISTEN) {
        if (segment.length)
            note_early_data(skb, &segment, owner);
        return;
    }
    struct connection *connection = connection_of(socket, tcp, &segment, IN);
    if (!connection)
        return;
    bool has_data = segment.length && seq_before(connection->received, end_of(&segment));
    if (!has_data && !is_open(connection))
        return;
    u64 now = bpf_ktime_get_ns();
    if (segment.flags & TCP_ACK)
        on_ack(connection, segment.ack, tcp->write_seq, now);
    if (has_data && !connection->is_closed) {
        on_client_data(skb, connection, &segment, owner, now);
        publish_if_new(connection, &segment, now);
    }
    if (segment.flags & TCP_RST)
        on_client_reset(connection, now);
    else if (segment.flags & TCP_FIN)
        on_client_close(connection, now);
}

INLINE void note_reply(struct __sk_buff *skb, struct bpf_sock *socket, u64 owner)
{
    struct tcp_sock *tcp = server_side(socket);
    struct segment segment = {};
    if (!tcp || socket->state == TCP_LISTEN || !parse_segment(skb, &segment) ||
        (segment.flags & TCP_SYN))
        return;
    struct connection *connection = connection_of(socket, tcp, &segment, OUT);
    if (!connection || connection->is_untimed)
        return;
    if (segment.length && seq_before(connection->sent, end_of(&segment))) {
        connection->sent = end_of(&segment);
        // A backend's role is not known before it has read its first request.
        connection->request.times.owner = owner;
        on_server_data(skb, connection, &segment, owner, tcp->copied_seq);
    } else if (segment.length) {
        on_retransmission(connection, bpf_ktime_get_ns());
    }
    if (segment.flags & (TCP_FIN | TCP_RST))
        on_server_close(connection, segment.flags & TCP_RST, bpf_ktime_get_ns());
}
