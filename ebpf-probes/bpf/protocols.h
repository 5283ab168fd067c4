// The signatures of protocols whose messages are not all requests and replies.
#pragma once
#include "segment.h"

#define STARTS_WITH(prefix, text) starts_with(prefix, text, sizeof(text) - 1)

// The compiler makes constants of the text and its mask.
INLINE bool starts_with(const struct prefix *prefix, const char *text, u32 length)
{
    u64 wanted[2] = {}, mask[2] = {};
    // NOLINTBEGIN(clang-analyzer-security.insecureAPI.*): BPF has no checked variants
    __builtin_memcpy(wanted, text, length);
    __builtin_memset(mask, 0xff, length);
    // NOLINTEND(clang-analyzer-security.insecureAPI.*)
    const u64 *words = (const u64 *)prefix->bytes;
    return (words[0] & mask[0]) == wanted[0] && (words[1] & mask[1]) == wanted[1];
}

// The client's preface or, on a connection that is older than the probe, one of its usual frames.
INLINE bool is_http2(const struct prefix *prefix, u32 length)
{
    enum { FRAME_HEADER = 9, HEADERS = 1, END_STREAM = 0x01, END_HEADERS = 0x04, PRIORITY = 0x20 };
    const u8 *frame = prefix->bytes;
    bool is_headers = frame[3] == HEADERS && (frame[4] & ~(END_STREAM | PRIORITY)) == END_HEADERS &&
                      (frame[8] & 1) && (be32(frame) >> 8) + FRAME_HEADER <= length;
    bool is_ping = STARTS_WITH(prefix, "\0\0\x08\x06") && length == FRAME_HEADER + 8;
    bool is_window_update = STARTS_WITH(prefix, "\0\0\x04\x08") && length == FRAME_HEADER + 4;
    return is_headers || is_ping || is_window_update || STARTS_WITH(prefix, "PRI * HT");
}

// A client of SSH, or a replica of PostgreSQL or Redis that reports how far it has got.
INLINE bool is_stream_client(const struct prefix *prefix)
{
    return STARTS_WITH(prefix, "SSH-2.0-") || STARTS_WITH(prefix, "d\0\0\0\x26r") ||
           STARTS_WITH(prefix, "*3\r\n$8\r\nREPLCONF");
}

// PostgreSQL's SSLRequest, GSSENCRequest, CancelRequest or StartupMessage.
INLINE bool is_postgresql_startup(const struct prefix *prefix, u32 length)
{
    enum { SPECIAL_REQUEST = 1234, PROTOCOL_VERSION = 3 };
    u32 major = be16(prefix->bytes + 4), minor = be16(prefix->bytes + 6);
    bool is_startup = major == PROTOCOL_VERSION && minor < 3 && prefix->bytes[8] >= 'A';
    return be32(prefix->bytes) == length && (major == SPECIAL_REQUEST || is_startup);
}

// COM_STMT_CLOSE, which has no reply.
enum { MYSQL_STATEMENT_CLOSE = 9 };

INLINE bool is_mysql_statement_close(const struct prefix *prefix, u32 length)
{
    return length == MYSQL_STATEMENT_CLOSE && STARTS_WITH(prefix, "\x05\0\0\0\x19");
}

INLINE bool is_http_status(const struct prefix *prefix)
{
    return STARTS_WITH(prefix, "HTTP/1.");
}

// The status of a response, of which the 100s are interim.
INLINE u32 http_status(const struct prefix *prefix)
{
    const u8 *digits = prefix->bytes + sizeof("HTTP/1.1");
    return (digits[0] - '0') * 100 + (digits[1] - '0') * 10 + (digits[2] - '0');
}
