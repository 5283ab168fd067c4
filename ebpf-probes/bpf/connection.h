// The requests and replies on one TCP connection, as its server's socket sees them.
//
// The two sides take turns. The client's data begins a request, and all that the server sends until
// the client's next turn is the reply. A connection on which they do not take turns is not timed.
#pragma once
#include "protocols.h"
#include "requests.h"
#include "sampling.h"
#include "tls.h"

#define MILLISECOND 1000000ULL

// A write that is no longer than this arrives in one segment.
enum { SHORT_WRITE = 1200 };

// A client that pipelines does so within this many turns.
enum { EARLY_TURNS = 3 };

// A close message, such as PostgreSQL's Terminate, is this short, and the FIN follows at once.
enum { MAX_CLOSE_MESSAGE = 12 };
#define CLOSE_MESSAGE_NS (50 * MILLISECOND)

// How long the agent waits before it takes for the reply what may have been a session ticket.
#define TICKET_DOUBT_NS (5000 * MILLISECOND)

// A client that sends for longer than this, with no reply, is taken to stream its data.
#define LONGEST_UPLOAD_NS (2000 * MILLISECOND)

struct connection {
    struct request_timer request;
    struct tls tls;
    u64 last_data_at; // the client's last data
    u64 left_at;      // when the client closed its side
    u64 paused_ns;    // in this reply, with nothing to send
    u64 timed_tick;   // in jiffies: when the open request began
    u64 skipped_tick; // and when the last one that was skipped did
    u32 to_skip;      // how many more requests after the open one need not be timed
    u32 received;     // the sequence numbers after the last data that was seen, each way
    u32 sent;
    u32 request_end; // and after the last that was not TLS's own
    u32 reply_end;
    u32 request_fingerprint; // see fingerprint_of()
    u32 reply_fingerprint;
    u32 request_size; // of its first write, without TLS
    u8 writes;        // of the request, up to a few
    u8 turns;         // likewise, of the connection
    u8 startup_turns; // the most that PostgreSQL's start-up may still take
    u8 why_untimed;
    bool is_untimed;
    bool is_upload;          // too long a one to be timed, until the server replies
    bool has_similar_writes; // two of the request's writes look alike
    bool is_setup;           // the request is a step of a handshake, which counts only if it fails
    bool is_doubtful;        // the reply may be a session ticket
    bool may_be_alert;       // or a close_notify
    bool is_closed;          // by the server
};

INLINE bool is_open(const struct connection *connection)
{
    return connection->request.times.began_at;
}

INLINE bool has_reply(const struct connection *connection)
{
    return is_open(connection) && connection->request.times.replied_at;
}

INLINE bool is_delivered(const struct connection *connection)
{
    return has_reply(connection) && connection->request.times.quiet_since;
}

INLINE bool is_tiny(const struct connection *connection)
{
    return connection->writes == 1 && connection->request_size <= MAX_CLOSE_MESSAGE;
}

INLINE void end_answered(struct connection *connection)
{
    struct open_request *times = &connection->request.times;
    u64 took = times->replied_at - times->began_at;
    if (withdraw_request(&connection->request))
        count_time(times->owner, took, 1 + times->skipped / 2);
}

// The request counts with the time that its caller waited.
// Not static, like the others below: the verifier then checks it once.
__attribute__((noinline)) int end_unanswered(struct connection *connection, u64 now)
{
    if (!connection)
        return 0;
    struct open_request *times = &connection->request.times;
    u64 waited = (connection->left_at ? connection->left_at : now) - times->began_at;
    if (withdraw_request(&connection->request)) {
        count_time(times->owner, waited, 1);
        count_outcome(times->owner, UNANSWERED);
    }
    return 0;
}

__attribute__((noinline)) int stop_timing(struct connection *connection, u64 owner, u32 why)
{
    if (!connection)
        return 0;
    withdraw_request(&connection->request);
    connection->is_untimed = true;
    // A client that knows HTTP/2 does not pipeline HTTP/1.
    connection->why_untimed = connection->tls.offers_http2 ? UNTIMED_HTTP2 : why;
    return count_outcome(owner, connection->why_untimed);
}

// Leaves this one request out.
INLINE int skip_request(struct connection *connection, u32 why)
{
    withdraw_request(&connection->request);
    return count_outcome(connection->request.times.owner, why);
}

// Equal for two short writes that look like messages of one kind, and 0 for a longer one.
INLINE u32 fingerprint_of(const struct connection *connection, const struct segment *segment,
                          const struct prefix *prefix)
{
    if (segment->length > SHORT_WRITE || !(segment->flags & TCP_PSH))
        return 0;
    return connection->tls.phase ? segment->length : be32(prefix->bytes);
}

INLINE void begin_request(struct connection *connection, u64 owner, u64 now)
{
    connection->request.times = (struct open_request){.began_at = now, .owner = owner};
    connection->request.slot = NO_SLOT;
    connection->is_setup = connection->startup_turns > 0;
    connection->is_doubtful = false;
    connection->may_be_alert = false;
    connection->has_similar_writes = false;
    connection->turns += connection->turns <= EARLY_TURNS;
    connection->paused_ns = 0;
    connection->left_at = 0;
    connection->request_size = SHORT_WRITE;
    connection->writes = 1;
    connection->to_skip = 0;
}

// Whether more data, with no reply in between, is another message and not the rest of the first.
INLINE bool is_another_message(struct connection *connection, u32 fingerprint, u64 now)
{
    enum { MAX_HTTP2_CONTROL = 30, MAX_SPACED_WRITES = 3 };
    u64 gap = now - connection->last_data_at;
    if (!connection->request_fingerprint)
        return false;
    if (gap > REPLY_PAUSE_NS && connection->writes == 1)
        return true;
    if (fingerprint == connection->request_fingerprint) {
        // On a long-lived TLS connection, some body will be as long as its header by chance.
        if (!connection->tls.phase || connection->turns <= EARLY_TURNS ||
            connection->has_similar_writes)
            return true;
        connection->has_similar_writes = true;
    }
    if (!fingerprint) {
        connection->request_fingerprint = 0;
        return false;
    }
    bool may_be_control =
        connection->tls.phase == TLS_JOINED_LATE && connection->request_size <= MAX_HTTP2_CONTROL;
    if (gap < MILLISECOND) {
        connection->writes += connection->writes == 1;
        return false;
    }
    return may_be_control || ++connection->writes > MAX_SPACED_WRITES;
}

// Application data from the client.
__attribute__((noinline)) int on_request_data(struct connection *connection,
                                              const struct segment *segment,
                                              const struct prefix *prefix, u64 owner, u64 now)
{
    if (!connection || !segment || !prefix)
        return 0;
    u32 fingerprint = fingerprint_of(connection, segment, prefix);
    if (has_reply(connection)) {
        if (seq_before(segment->ack, connection->reply_end) && !connection->is_doubtful)
            return stop_timing(connection, owner, UNTIMED_PIPELINED);
        end_answered(connection);
        connection->tls.may_send_tickets = false;
    }
    if (is_mysql_statement_close(prefix, segment->length))
        return 0;
    // So short a message, with a different one behind it, is taken to need no reply.
    if (is_tiny(connection) && fingerprint != connection->request_fingerprint &&
        now - connection->last_data_at >= MILLISECOND)
        withdraw_request(&connection->request);
    if (!is_open(connection)) {
        u32 to_skip = events_to_skip(owner, 1 + connection->request.times.skipped / 2, now);
        begin_request(connection, owner, now);
        connection->timed_tick = bpf_jiffies64();
        if (!connection->tls.phase && !connection->is_setup && connection->turns > EARLY_TURNS)
            connection->to_skip = to_skip;
        connection->startup_turns -= connection->startup_turns > 0;
        connection->request_fingerprint = fingerprint;
        connection->request_size =
            connection->tls.phase ? connection->tls.data_size : segment->length;
    } else if (is_another_message(connection, fingerprint, now)) {
        return stop_timing(connection, owner, UNTIMED_PIPELINED);
    } else if (now - connection->request.times.began_at > LONGEST_UPLOAD_NS) {
        connection->is_upload = true;
        return skip_request(connection, UNTIMED_STREAMED);
    }
    connection->last_data_at = now;
    connection->request_end = end_of(segment);
    return 0;
}

// Whether the open request, on a connection that closes `now`, was never meant to be answered.
INLINE bool is_close_message(const struct connection *connection, u64 now)
{
    return (!has_reply(connection) || connection->may_be_alert) &&
           (is_tiny(connection) || connection->is_setup) &&
           now - connection->request.times.began_at < CLOSE_MESSAGE_NS;
}

// The client's FIN or close_notify. It may still wait for the reply, so the request stays open.
INLINE void on_client_close(struct connection *connection, u64 now)
{
    if (!is_open(connection) || connection->left_at)
        return;
    connection->left_at = now;
    if (is_close_message(connection, now))
        withdraw_request(&connection->request);
    else if (is_delivered(connection))
        end_answered(connection);
}

// Finds out what a client speaks that is not known to speak TLS.
__attribute__((noinline)) int detect_protocol(struct __sk_buff *skb, struct connection *connection,
                                              const struct segment *segment,
                                              const struct prefix *prefix, u64 owner)
{
    enum { MAX_STARTUP_TURNS = 6 };
    if (!connection || !segment || !prefix)
        return 0;
    // MySQL's client asks for TLS, and then begins it without waiting for a reply.
    bool begins_turn = !is_open(connection) || has_reply(connection);
    if (is_client_hello(prefix) && (begins_turn || connection->writes == 1))
        return tls_begin(skb, segment, &connection->tls);
    if (!begins_turn)
        return 0;
    if (is_record(prefix))
        tls_join_late(&connection->tls, segment);
    else if (is_http2(prefix, segment->length))
        stop_timing(connection, owner, UNTIMED_HTTP2);
    else if (is_stream_client(prefix))
        stop_timing(connection, owner, UNTIMED_NOT_REQUESTS);
    else if (is_postgresql_startup(prefix, segment->length))
        connection->startup_turns = MAX_STARTUP_TURNS;
    else if (prefix->bytes[0] != 'p') // a password, or a step of SASL
        connection->startup_turns = 0;
    return 0;
}

// Segments are not requests, so one busy connection must not outweigh all that are timed. HTTP/2
// counts more often, since few of its connections carry all of a server's requests.
INLINE int count_untimed(struct connection *connection, u64 owner, u64 now)
{
    u32 why = connection->why_untimed;
    u64 interval = (why == UNTIMED_HTTP2 ? 100 : 1000) * MILLISECOND;
    if (why == UNTIMED_NOT_REQUESTS || now - connection->last_data_at < interval)
        return 0;
    connection->last_data_at = now;
    return count_outcome(owner, why);
}

// Data from the client that has not been seen before.
__attribute__((noinline)) int on_client_data(struct __sk_buff *skb, struct connection *connection,
                                             const struct segment *segment, u64 owner, u64 now)
{
    if (!connection || !segment)
        return 0;
    connection->received = end_of(segment);
    if (connection->is_untimed)
        return count_untimed(connection, owner, now);
    struct prefix prefix;
    peek(skb, segment, 0, &prefix);
    if (!connection->tls.phase) {
        detect_protocol(skb, connection, segment, &prefix, owner);
        if (connection->tls.phase == TLS_AWAITS_FINISHED) {
            withdraw_request(&connection->request);
            begin_request(connection, owner, now);
            connection->is_setup = true;
        }
    }
    int found = connection->tls.phase ? tls_from_client(skb, segment, &connection->tls) : HAS_DATA;
    if (found & HAS_HTTP2)
        stop_timing(connection, owner, UNTIMED_HTTP2);
    if ((found & HAS_DATA) && !connection->is_untimed && !connection->is_upload)
        on_request_data(connection, segment, &prefix, owner, now);
    if (found & HAS_ALERT)
        on_client_close(connection, now);
    return 0;
}

// The reply is delivered once the client has all that the server has written.
INLINE void on_ack(struct connection *connection, u32 ack, u32 written_to, u64 now)
{
    enum { FIN_LENGTH = 1 };
    struct open_request *times = &connection->request.times;
    if (!has_reply(connection) || times->quiet_since || seq_before(ack, connection->reply_end) ||
        seq_before(connection->sent + FIN_LENGTH, written_to))
        return;
    times->quiet_since = now;
    if (connection->is_closed || connection->left_at)
        end_answered(connection);
    else
        publish_reply(&connection->request, times->replied_at,
                      now + (connection->is_doubtful ? TICKET_DOUBT_NS : 0));
}

// Application data from the server, or what may be. `read_to` is how far it has read the request.
__attribute__((noinline)) int on_reply_data(struct connection *connection,
                                            const struct segment *segment,
                                            const struct prefix *prefix, u32 read_to, u64 now)
{
    enum { SWITCHING_PROTOCOLS = 101, FIRST_FINAL_STATUS = 200 };
    if (!connection || !segment || !prefix)
        return 0;
    struct open_request *times = &connection->request.times;
    u32 fingerprint = fingerprint_of(connection, segment, prefix);
    if (is_http_status(prefix)) {
        if (http_status(prefix) == SWITCHING_PROTOCOLS)
            return stop_timing(connection, times->owner, UNTIMED_NOT_REQUESTS);
        if (http_status(prefix) < FIRST_FINAL_STATUS)
            return 0;
        fingerprint = be32(prefix->bytes);
    }

    if (!has_reply(connection) && is_http_continue(&connection->tls, segment))
        return 0;

    if (!has_reply(connection) || connection->is_doubtful) {
        // With data unread, this answers an earlier request, unless HTTP refuses a body.
        bool has_unread = seq_before(read_to, connection->request_end);
        if (has_unread && connection->writes > 1)
            return stop_timing(connection, times->owner, UNTIMED_PIPELINED);
        if (has_unread && !is_http_status(prefix) && !connection->left_at)
            return skip_request(connection, UNTIMED_PIPELINED);
        connection->reply_fingerprint = fingerprint;
    } else if (fingerprint && fingerprint == connection->reply_fingerprint) {
        // The second reply to requests that came together.
        return connection->has_similar_writes
                   ? stop_timing(connection, times->owner, UNTIMED_PIPELINED)
                   : skip_request(connection, UNTIMED_PIPELINED);
    } else if (times->quiet_since) {
        connection->paused_ns += now - times->quiet_since;
    }
    if (connection->paused_ns > REPLY_PAUSE_NS)
        return skip_request(connection, UNTIMED_STREAMED);
    if (!times->replied_at || times->quiet_since)
        publish_reply(&connection->request, now, 0);
    times->replied_at = now;
    times->quiet_since = 0;
    connection->reply_end = end_of(segment);
    return 0;
}

// Data from the server that has not been seen before.
__attribute__((noinline)) int on_server_data(struct __sk_buff *skb, struct connection *connection,
                                             const struct segment *segment, u64 owner, u32 read_to)
{
    // The list of parameters that ends PostgreSQL's start-up is longer than any step before it.
    enum { MIN_PARAMETERS = 200 };
    if (!connection || !segment)
        return 0;
    struct tls *tls = &connection->tls;
    if (tls->phase == TLS_AWAITS_FINISHED)
        return withdraw_request(&connection->request);

    struct prefix prefix = {};
    int found = HAS_DATA;
    if (tls->phase)
        found = tls_from_server(skb, segment, tls, owner, read_to);
    else if (is_open(connection))
        peek(skb, segment, 0, &prefix);
    if (found == HAS_HTTP2)
        return stop_timing(connection, owner, UNTIMED_HTTP2);
    connection->is_upload &= found != HAS_DATA;
    if (!is_open(connection) || !found)
        return 0;
    if (found == IS_TICKET) {
        connection->request.times.replied_at = connection->request.times.quiet_since = 0;
        publish_reply(&connection->request, 0, 0);
        return 0;
    }
    if (found == MAY_BE_ALERT && (has_reply(connection) || connection->left_at)) {
        // If it is the end of the reply, the reply is still under way.
        if (!is_delivered(connection) && !connection->left_at)
            connection->request.times.replied_at = bpf_ktime_get_ns();
        return 0;
    }
    if (connection->is_setup) {
        if (segment->length >= MIN_PARAMETERS)
            connection->startup_turns = 0;
        tls->may_send_tickets = false;
        return withdraw_request(&connection->request);
    }
    on_reply_data(connection, segment, &prefix, read_to, bpf_ktime_get_ns());
    connection->is_doubtful = found == MAY_BE_TICKET;
    connection->may_be_alert = found == MAY_BE_ALERT;
    tls->may_send_tickets &= connection->is_doubtful;
    return 0;
}

// Data that is sent again after a timeout had not arrived. Sooner ones are mostly tail loss probes.
INLINE void on_retransmission(struct connection *connection, u64 now)
{
    struct open_request *times = &connection->request.times;
    if (has_reply(connection) && !times->quiet_since && now - times->replied_at > 200 * MILLISECOND)
        times->replied_at = now;
}

INLINE void on_server_close(struct connection *connection, bool is_reset, u64 now)
{
    connection->is_closed = true;
    if (is_close_message(connection, now))
        withdraw_request(&connection->request);
    else if (!has_reply(connection))
        end_unanswered(connection, now);
    else if (is_reset || is_delivered(connection))
        end_answered(connection);
}

INLINE void on_client_reset(struct connection *connection, u64 now)
{
    on_client_close(connection, now);
    end_unanswered(connection, now);
}
