// The response time of TCP servers: from the first byte of a request to the last of the reply.
//
// A request is seen as it reaches the socket, before the server wakes, so its wait for a CPU or a
// worker is included. This file finds each packet's connection, and connection.h follows it.
//
// This runs inside the network programs, since two more on each packet would cost more than it
// does.
#pragma once
#include "connection.h"
#include "skipped.h"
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

INLINE struct connection *connection_of(struct tcp_sock *tcp, const struct segment *segment,
                                        u32 direction)
{
    struct connection *connection = bpf_sk_storage_get(&connections, tcp, NULL, 0);
    if (connection)
        return connection;
    struct early_key key = {
        .first_seq = tcp->rcv_nxt - (u32)tcp->bytes_received,
        .client_port = direction == IN ? segment->source_port : segment->destination_port,
        .server_port = direction == IN ? segment->destination_port : segment->source_port,
    };
    struct connection *early = bpf_map_lookup_elem(&early_connections, &key);
    connection = bpf_sk_storage_get(&connections, tcp, early, STORAGE_CREATE);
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

INLINE void resume_timing(struct connection *connection, const struct segment *segment,
                          u32 direction)
{
    if (is_open(connection) && connection->request.times.skipped)
        publish_if_new(connection, segment,
                       stop_skipping(connection, direction == OUT && segment->length));
}

// Not static, like the next: the verifier then checks it once, and it has a stack of its own.
__attribute__((noinline)) int note_request(struct __sk_buff *skb, u64 owner)
{
    struct tcp_sock *tcp = tcp_socket_of(skb);
    struct segment segment = {};
    if (!tcp || !parse_segment(skb, &segment))
        return 0;
    if (is_listener(tcp)) {
        if (segment.length)
            note_early_data(skb, &segment, owner);
        return 0;
    }
    struct connection *connection = connection_of(tcp, &segment, IN);
    if (!connection)
        return 0;
    resume_timing(connection, &segment, IN);
    bool has_data = segment.length && seq_before(connection->received, end_of(&segment));
    if (!has_data && !is_open(connection))
        return 0;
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
    return 0;
}

__attribute__((noinline)) int note_reply(struct __sk_buff *skb, u64 owner)
{
    struct tcp_sock *tcp = tcp_socket_of(skb);
    struct segment segment = {};
    if (!tcp || is_listener(tcp) || !parse_segment(skb, &segment) || (segment.flags & TCP_SYN))
        return 0;
    struct connection *connection = connection_of(tcp, &segment, OUT);
    if (!connection || connection->is_untimed)
        return 0;
    resume_timing(connection, &segment, OUT);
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
    return 0;
}

// Says whether a segment needs nothing more, as most of a bulk transfer do.
INLINE bool skip_bulk_segment(struct connection *connection, const struct segment *segment,
                              u32 direction)
{
    if (direction == OUT)
        return connection->is_untimed ||
               (!segment->length && !(segment->flags & (TCP_FIN | TCP_RST)));
    if (is_open(connection) || !segment->length)
        return !is_open(connection);
    if (!connection->is_untimed && (!connection->is_upload || connection->tls.phase))
        return false;
    // One in each jiffy is enough to count the connection as untimed.
    u64 tick = bpf_jiffies64();
    if (tick != connection->skipped_tick) {
        connection->skipped_tick = tick;
        return false;
    }
    if (seq_before(connection->received, end_of(segment)))
        connection->received = end_of(segment);
    return true;
}

// For a packet on a server's socket.
INLINE void time_response(struct __sk_buff *skb, struct tcp_sock *tcp, u64 owner, u32 direction)
{
    struct connection *connection = bpf_sk_storage_get(&connections, tcp, NULL, 0);
    struct segment segment = {};
    if (connection && parse_segment(skb, &segment)) {
        if (direction == IN ? skip_request_segment(connection, &segment, owner)
                            : skip_reply_segment(connection, &segment, owner, tcp->copied_seq))
            return;
        if (skip_bulk_segment(connection, &segment, direction))
            return;
    }
    (direction == IN ? note_request : note_reply)(skb, owner);
}
