// Tells a TLS connection's application data from its handshake, session tickets and alerts.
//
// Nothing is decrypted. TLS 1.2 gives each record's type in the clear. TLS 1.3 labels them all as
// application data, so there the records are known by their order and length.
#pragma once
#include "layout.h"
#include "segment.h"

enum { TLS_CHANGE_CIPHER = 20, TLS_ALERT, TLS_HANDSHAKE, TLS_DATA };
enum { TLS_HEADER = 5, MAX_RECORDS_IN_SEGMENT = 8, MAX_EXTENSIONS = 32 };

// What encryption adds to a record of TLS 1.3, and the length of an alert with that.
enum { TLS13_OVERHEAD = 17, TLS13_ALERT = TLS13_OVERHEAD + 2 };

enum tls_phase {
    TLS_NONE,
    TLS_AWAITS_FINISHED, // the client's, which ends its handshake
    TLS_ESTABLISHED,
    TLS_JOINED_LATE, // the connection is older than the probe
};

struct tls {
    u32 next_record;   // the sequence number of the client's next record
    u32 data_start;    // and of its first with application data
    u16 ticket_length; // of the server's last record that was or may have been a session ticket
    u16 last_length;   // of the last record, if that came from `last_sender`
    u16 data_size;     // of the client's last application data, decrypted
    u8 last_sender;
    u8 phase;
    u8 overhead;
    u8 last_type;
    u8 records; // the client's encrypted ones in this phase, up to a few
    u8 tickets_due;
    bool may_send_tickets;
    bool is_hello_split; // over segments, so that its ALPN may not have been seen
    bool offers_http;
    bool offers_http2;
};

// The lengths of the session tickets that each owner's servers were seen to send.
struct ticket_key {
    u64 owner;
    u64 length;
};

MAP(ticket_lengths, MAP_LRU_HASH, struct ticket_key, bool, 1024, 0);

// What a segment holds.
enum {
    HAS_DATA = 1,
    HAS_ALERT = 2,
    HAS_HTTP2 = 4,
    MAY_BE_ALERT = 8, // or two bytes of data
    MAY_BE_TICKET = 16,
    IS_TICKET = 32,
};

INLINE bool is_record(const struct prefix *header)
{
    const u8 *bytes = header->bytes;
    return bytes[0] >= TLS_CHANGE_CIPHER && bytes[0] <= TLS_DATA && bytes[1] == 3 && bytes[2] <= 3;
}

INLINE u32 record_length(const struct prefix *header)
{
    return header->bytes[3] << 8 | header->bytes[4];
}

INLINE bool is_client_hello(const struct prefix *header)
{
    return is_record(header) && header->bytes[0] == TLS_HANDSHAKE && header->bytes[5] == 1;
}

INLINE bool is_alert(const struct prefix *header)
{
    return header->bytes[0] == TLS_ALERT ||
           (header->bytes[0] == TLS_DATA && record_length(header) == TLS13_ALERT);
}

// Starts on a connection whose ClientHello begins this segment.
// Not static, like the others below: the verifier then checks it once.
__attribute__((noinline)) int tls_begin(struct __sk_buff *skb, const struct segment *segment,
                                        struct tls *tls)
{
    enum { SESSION_ID_AT = TLS_HEADER + 38, ALPN = 16, PRE_SHARED_KEY = 41 };
    if (!segment || !tls)
        return 0;
    *tls =
        (struct tls){.phase = TLS_AWAITS_FINISHED, .next_record = segment->seq, .tickets_due = 2};
    struct prefix field;
    peek(skb, segment, 0, &field);
    tls->is_hello_split = TLS_HEADER + record_length(&field) > segment->length;

    // Past the session ID, the cipher suites, the compression methods and the extensions' length.
    u32 at = SESSION_ID_AT;
    peek(skb, segment, at, &field);
    at += 1 + field.bytes[0];
    peek(skb, segment, at, &field);
    at += 2 + be16(field.bytes) + 2 + 2;
    for (int seen = 0; seen < MAX_EXTENSIONS && at < segment->length; seen++) {
        peek(skb, segment, at, &field);
        // Clients list "h2" first, except that gRPC may put "grpc-exp" before it.
        if (be16(field.bytes) == ALPN) {
            tls->offers_http = field.bytes[7] == 'h';
            tls->offers_http2 = field.bytes[6] == 2 || field.bytes[7] == 'g';
        }
        if (be16(field.bytes) == PRE_SHARED_KEY)
            tls->tickets_due = 1;
        at += 4 + be16(field.bytes + 2);
    }
    return 0;
}

INLINE void tls_join_late(struct tls *tls, const struct segment *segment)
{
    *tls = (struct tls){
        .phase = TLS_JOINED_LATE, .next_record = segment->seq, .overhead = TLS13_OVERHEAD};
}

// In TLS 1.2, Finished is the short record that follows ChangeCipherSpec. In TLS 1.3 it holds a
// hash of 32 or 48 bytes, perhaps behind an empty Certificate, and few records come before it.
INLINE void await_finished(struct tls *tls, u32 type, u32 length)
{
    enum { TLS12_FINISHED = 16, MAX_TLS12_FINISHED = 96, MAX_HANDSHAKE_RECORDS = 4 };
    if (type == TLS_HANDSHAKE && tls->last_type == TLS_CHANGE_CIPHER &&
        length <= MAX_TLS12_FINISHED) {
        tls->phase = TLS_ESTABLISHED;
        tls->overhead = length - TLS12_FINISHED;
    }
    if (type != TLS_DATA)
        return;
    u32 hash = length - TLS13_OVERHEAD - 4;
    bool is_finished = hash == 32 || hash == 48 || hash == 32 + 8 || hash == 48 + 8;
    if (is_finished || ++tls->records == MAX_HANDSHAKE_RECORDS) {
        tls->phase = TLS_ESTABLISHED;
        tls->overhead = TLS13_OVERHEAD;
        tls->may_send_tickets = true;
        tls->records = 0;
    }
}

// The server's choice of protocol is encrypted. But an HTTP/2 client soon sends its preface or the
// ACK of SETTINGS in a record that is shorter than any HTTP/1 request of such a client.
INLINE bool shows_http2(struct tls *tls, u32 length)
{
    enum { PREFACE_WITH_SETTINGS = 64, SETTINGS_ACK = 9, EARLY_RECORDS = 16 };
    if (tls->records == EARLY_RECORDS)
        return false;
    u32 size = length - tls->overhead;
    bool is_first = tls->records++ == 0;
    if (tls->is_hello_split && !tls->offers_http && size == SETTINGS_ACK)
        return true;
    return tls->offers_http2 &&
           (size == SETTINGS_ACK || (is_first && size <= PREFACE_WITH_SETTINGS));
}

INLINE bool is_http_continue(const struct tls *tls, const struct segment *segment)
{
    u32 size = segment->length - TLS_HEADER - tls->overhead;
    return tls->offers_http && size == sizeof("HTTP/1.1 100 Continue\r\n\r\n") - 1;
}

// Without the handshake, HTTP/2 shows in the ACK of a PING, which may have come with WINDOW_UPDATE.
INLINE bool acks_http2_ping(struct tls *tls, u32 length, u8 sender)
{
    enum { PING = TLS13_OVERHEAD + 17, WINDOW_UPDATE = 13 };
    bool follows_ping = tls->last_length == PING || tls->last_length == PING + WINDOW_UPDATE;
    bool is_ack = length == PING && follows_ping && sender != tls->last_sender;
    tls->last_length = length;
    tls->last_sender = sender;
    return is_ack && tls->phase == TLS_JOINED_LATE;
}

__attribute__((noinline)) int tls_client_record(struct tls *tls, const struct prefix *header)
{
    if (!tls || !header)
        return 0;
    u32 type = header->bytes[0], length = record_length(header), found = 0;
    if (is_alert(header)) {
        found = HAS_ALERT;
    } else if (tls->phase == TLS_AWAITS_FINISHED) {
        await_finished(tls, type, length);
    } else if (type == TLS_DATA) {
        if (tls->records == 0)
            tls->data_start = tls->next_record;
        tls->data_size = length > tls->overhead ? length - tls->overhead : 0;
        bool is_http2 = shows_http2(tls, length) || acks_http2_ping(tls, length, IN);
        found = HAS_DATA | (is_http2 ? HAS_HTTP2 : 0);
    }
    tls->last_type = type;
    tls->next_record += TLS_HEADER + length;
    return (int)found;
}

// Follows the client's records through one segment, and says what they hold.
__attribute__((noinline)) int tls_from_client(struct __sk_buff *skb, const struct segment *segment,
                                              struct tls *tls)
{
    if (!segment || !tls)
        return 0;
    // After a loss, or more records than were read, a record most likely begins with the segment.
    if (seq_before(tls->next_record, segment->seq))
        tls->next_record = segment->seq;
    bool is_established = tls->phase != TLS_AWAITS_FINISHED;
    bool continues_data = tls->next_record != segment->seq && tls->last_type == TLS_DATA;
    int found = is_established && continues_data && tls->records ? HAS_DATA : 0;
    for (int seen = 0; seen < MAX_RECORDS_IN_SEGMENT; seen++) {
        if (!seq_before(tls->next_record, end_of(segment)))
            break;
        struct prefix header;
        peek(skb, segment, tls->next_record - segment->seq, &header);
        if (!is_record(&header))
            return found | (is_established ? HAS_DATA : 0);
        found |= tls_client_record(tls, &header);
    }
    return found;
}

// A TLS 1.3 server sends its tickets once it has read Finished, by when the first request may have
// come too. They are short records of one length: two after a full handshake, and else one. A lone
// record is a ticket for certain only if the request is `unread`, or tickets were that long before.
INLINE int classify_ticket(struct tls *tls, u64 owner, u32 length, u32 records, bool unread)
{
    struct ticket_key key = {owner, length};
    bool is_second = tls->ticket_length == length;
    if (tls->ticket_length && !is_second)
        return HAS_DATA;
    tls->ticket_length = length;
    bool is_due = tls->tickets_due > 0;
    tls->tickets_due -= records < tls->tickets_due ? records : tls->tickets_due;
    bool is_known = bpf_map_lookup_elem(&ticket_lengths, &key);
    if (!unread && !(is_due && (is_known || is_second || records > 1)))
        return MAY_BE_TICKET;
    bool present = true;
    if (!is_known)
        bpf_map_update_elem(&ticket_lengths, &key, &present, UPDATE_ANY);
    return IS_TICKET;
}

// What one of the server's segments holds. `read_to` is how far it has read the client's data.
__attribute__((noinline)) int tls_from_server(struct __sk_buff *skb, const struct segment *segment,
                                              struct tls *tls, u64 owner, u32 read_to)
{
    enum { MIN_TICKET = 64, MAX_TICKET = 4096 };
    if (!segment || !tls)
        return 0;
    u32 at = 0, length = 0, records = 0;
    bool may_be_alert = false;
    struct prefix header;
    for (int seen = 0; seen < MAX_RECORDS_IN_SEGMENT && at < segment->length; seen++) {
        peek(skb, segment, at, &header);
        if (!is_record(&header))
            return HAS_DATA;
        at += TLS_HEADER + record_length(&header);
        may_be_alert |= header.bytes[0] == TLS_DATA && is_alert(&header);
        if (header.bytes[0] != TLS_DATA || is_alert(&header))
            continue;
        if (acks_http2_ping(tls, record_length(&header), OUT))
            return HAS_HTTP2;
        if (!tls->may_send_tickets || (length && length != record_length(&header)))
            return HAS_DATA;
        length = record_length(&header);
        records++;
    }
    if (records == 0)
        return may_be_alert ? MAY_BE_ALERT : 0;
    if (at != segment->length || length < MIN_TICKET || length > MAX_TICKET)
        return HAS_DATA;
    bool unread = tls->records == 0 || !seq_before(tls->data_start, read_to);
    return classify_ticket(tls, owner, length, records, unread);
}
