// Whether a server's reply leaves its connection between transactions, where holding the next
// request keeps no lock from anybody.
#pragma once
#include "protocols.h"
#include "socket_tag.h"
#include "tls.h"

enum { MYSQL_HEADER = 4, MYSQL_OK = 0x00, MYSQL_EOF = 0xfe };
enum { MYSQL_IN_TRANSACTION = 0x1, MYSQL_MORE_RESULTS = 0x8 };

// From the first bytes that a server sends.
INLINE enum protocol protocol_of(const struct prefix *prefix, u32 length)
{
    enum { MYSQL_VERSION = 10 };
    const u8 *bytes = prefix->bytes;
    if ((length == 1 && (bytes[0] == 'S' || bytes[0] == 'N' || bytes[0] == 'G')) ||
        STARTS_WITH(prefix, "R\0\0\0") || STARTS_WITH(prefix, "v\0\0\0"))
        return PROTOCOL_POSTGRESQL;
    bool is_greeting = *(const u32 *)bytes + MYSQL_HEADER == length && bytes[4] == MYSQL_VERSION;
    return is_greeting ? PROTOCOL_MYSQL : PROTOCOL_OTHER;
}

// The bytes that one of MySQL's length-encoded integers takes.
INLINE u32 encoded_length(u8 first)
{
    return first < 0xfc ? 1 : first == 0xfc ? 3 : first == 0xfd ? 4 : 9;
}

// The server's status, if the segment ends with an OK or EOF packet that starts at `at`. Else -1.
// Not static: the verifier then checks it once.
__attribute__((noinline)) int mysql_status(struct __sk_buff *skb, const struct segment *segment,
                                           u32 at)
{
    enum { CLASSIC_EOF = 5, LEAST_OK = 7, PREPARE_OK = 12 };
    struct prefix packet;
    if (!segment || at >= segment->length)
        return -1;
    peek(skb, segment, at, &packet);
    u32 length = *(const u32 *)packet.bytes & 0xffffff, kind = packet.bytes[MYSQL_HEADER];
    if (at + MYSQL_HEADER + length != segment->length || (kind != MYSQL_OK && kind != MYSQL_EOF))
        return -1;
    // The reply to COM_STMT_PREPARE starts like an OK, and has no status.
    if (kind == MYSQL_OK && length == PREPARE_OK)
        return -1;
    // The warnings come first in an EOF packet. In an OK, the affected rows and the last ID do.
    at += MYSQL_HEADER + 1;
    if (kind == MYSQL_EOF && length == CLASSIC_EOF) {
        at += 2;
    } else if (length < LEAST_OK) {
        return -1;
    } else {
        at += encoded_length(packet.bytes[MYSQL_HEADER + 1]);
        peek(skb, segment, at, &packet);
        at += encoded_length(packet.bytes[0]);
    }
    peek(skb, segment, at, &packet);
    return *(const u16 *)packet.bytes;
}

// For a segment that a server sends. It also learns the protocol of a connection that is older than
// the split.
__attribute__((noinline)) int ends_between_transactions(struct __sk_buff *skb,
                                                        const struct segment *segment,
                                                        struct socket_tag *tag)
{
    enum { READY_FOR_QUERY = 6, CLASSIC_EOF_PACKET = 9, EOF_PACKET = 11 };
    if (!segment || !tag || tag->protocol == PROTOCOL_OTHER)
        return true;
    struct prefix prefix;
    peek(skb, segment, 0, &prefix);
    tag->is_tls |= is_record(&prefix);
    if (tag->is_tls)
        return false;

    if (tag->protocol != PROTOCOL_MYSQL) {
        peek(skb, segment, segment->length - READY_FOR_QUERY, &prefix);
        if (STARTS_WITH(&prefix, "Z\0\0\0\x05")) {
            tag->protocol = PROTOCOL_POSTGRESQL;
            return prefix.bytes[READY_FOR_QUERY - 1] == 'I';
        }
    }
    if (tag->protocol != PROTOCOL_POSTGRESQL) {
        int status = mysql_status(skb, segment, segment->length - CLASSIC_EOF_PACKET);
        if (status < 0)
            status = mysql_status(skb, segment, segment->length - EOF_PACKET);
        if (status < 0)
            status = mysql_status(skb, segment, 0);
        if (status >= 0) {
            tag->protocol = PROTOCOL_MYSQL;
            return !(status & (MYSQL_IN_TRANSACTION | MYSQL_MORE_RESULTS));
        }
    }
    return tag->protocol == PROTOCOL_UNSEEN;
}
