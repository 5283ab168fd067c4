// A TCP segment's header, and the first bytes of its data.
#pragma once
#include "packet.h"

enum { TCP_FIN = 0x01, TCP_SYN = 0x02, TCP_RST = 0x04, TCP_PSH = 0x08, TCP_ACK = 0x10 };

struct segment {
    u32 seq; // of its first byte of data
    u32 ack;
    u32 length; // of its data
    u32 offset; // of its data, in the packet
    u16 source_port;
    u16 destination_port;
    u8 flags;
};

// Zeros stand for what a short segment lacks.
struct prefix {
    u8 bytes[16] __attribute__((aligned(8)));
};

INLINE u32 be16(const u8 *bytes)
{
    return __builtin_bswap16(*(const u16 *)bytes);
}

INLINE u32 be32(const u8 *bytes)
{
    return __builtin_bswap32(*(const u32 *)bytes);
}

// Sequence numbers wrap around.
INLINE bool seq_before(u32 one, u32 other)
{
    return (int)(one - other) < 0;
}

INLINE u32 end_of(const struct segment *segment)
{
    return segment->seq + segment->length;
}

// The stack has put the headers in the packet's first piece, where they can be read in place.
INLINE bool parse_segment(struct __sk_buff *skb, struct segment *segment)
{
    const u8 *ip = (void *)(u64)skb->data, *end = (void *)(u64)skb->data_end;
    if (ip + 10 > end)
        return false;
    bool v4 = ip[0] >> 4 == 4;
    u64 ip_length = v4 ? (ip[0] & 0xf) * 4 : 40;
    const u8 *tcp = ip + ip_length;
    if ((v4 ? ip[9] : ip[6]) != IPPROTO_TCP || tcp + 14 > end)
        return false;
    segment->source_port = be16(tcp);
    segment->destination_port = be16(tcp + 2);
    segment->flags = tcp[13];
    segment->seq = be32(tcp + 4) + (segment->flags & TCP_SYN) / TCP_SYN;
    segment->ack = be32(tcp + 8);
    segment->offset = ip_length + (u64)(tcp[12] >> 4) * 4;
    segment->length = skb->len - segment->offset;
    return segment->offset <= skb->len;
}

// Copies the segment's data from its byte `from` on.
INLINE void peek(struct __sk_buff *skb, const struct segment *segment, u32 from, struct prefix *to)
{
    *to = (struct prefix){};
    u64 last = (u64)segment->length - from - 1;
    if (from >= segment->length)
        return;
    if (last >= sizeof(to->bytes))
        last = sizeof(to->bytes) - 1;
    // Keeps the mask, which shows the verifier the bounds.
    asm volatile("" : "+r"(last));
    bpf_skb_load_bytes(skb, segment->offset + from, to->bytes, last % sizeof(to->bytes) + 1);
}
