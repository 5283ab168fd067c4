// From pages and folios to the files that they cache.
#pragma once
#include "kernel.h"

// Set by the loader.
const volatile u64 page_size = 4096;

// The two words that open every page have changed name and type between kernels, but not place.
struct page_header {
    u64 flags;
    u64 head; // odd in every page of a folio but the first
};

INLINE struct page_header header_of(u64 page)
{
    struct page_header header = {};
    bpf_probe_read_kernel(&header, sizeof(header), (void *)page);
    return header;
}

#define PG(flag) (1ULL << ENUM_VALUE(enum pageflags, PG_##flag))

INLINE bool has_flag(u64 folio, u64 flag)
{
    return header_of(folio).flags & flag;
}

INLINE u64 folio_bytes(u64 folio)
{
    if (!has_flag(folio, PG(head)))
        return page_size;
    u8 order = 0;
    if (FIELD_EXISTS(struct folio, _folio_order))
        READ_FIELD(order, struct folio, folio, _folio_order);
    else
        READ_FIELD(order, struct folio, folio, _flags_1);
    return page_size << order;
}

// Where it is in its file, in bytes.
INLINE u64 folio_start(u64 folio)
{
    u64 index = 0;
    READ_FIELD(index, struct folio, folio, index);
    return index * page_size;
}

// The folio that caches this page of a file, or 0. For a page beyond the cache's last, it may be
// any folio. Not static: the verifier then checks it once.
__attribute__((noinline)) u64 folio_at(u64 mapping, u64 index)
{
    // In an xarray, an entry with this tag is a node, or if it is small the slot of a sibling.
    enum { TAG = 3, INTERNAL = 2, NODE_SLOTS = 64, MAX_LEVELS = 7 };
    u64 entry = 0;
    READ_FIELD(entry, struct address_space, mapping, i_pages.xa_head);
    u64 node = 0;
    for (int step = 0; step <= MAX_LEVELS && (entry & TAG) == INTERNAL; step++) {
        u64 slot = entry >> 2;
        if (slot >= NODE_SLOTS) {
            u8 shift = 0;
            node = entry - INTERNAL;
            READ_FIELD(shift, struct xa_node, node, shift);
            slot = (index >> shift) % NODE_SLOTS;
        }
        READ_FIELD(entry, struct xa_node, node + slot * sizeof(entry), slots);
    }
    return entry & TAG ? 0 : entry;
}

// A tail page holds either the address of its folio's first page, or a mask that yields it. A
// mask is never an address just below the page.
INLINE u64 folio_of(u64 page)
{
    const u64 farthest = 1 << 26;
    u64 head = header_of(page).head;
    if (!(head & 1))
        return page;
    return page - (head - 1) < farthest ? head - 1 : page & head;
}

// The address_space that the folio is cached in, or 0.
INLINE u64 mapping_of(u64 folio)
{
    const u64 not_a_file = 3;
    u64 mapping = 0;
    READ_FIELD(mapping, struct folio, folio, mapping);
    return mapping & not_a_file ? 0 : mapping;
}

enum cache_kind {
    CACHE_OF_DEVICE, // a block device's own cache: metadata, or a raw writer's data
    CACHE_OF_FILE,   // a file on one block device
    CACHE_OF_OTHER,  // a file on several devices or on none, or a directory
};

// Whether its cache is a CACHE_OF_FILE. This is faster than kind_of(), where the verifier knows
// the type.
INLINE bool is_file_on_a_device(struct inode *inode)
{
    return (inode->i_mode & S_IFMT) == S_IFREG && inode->i_sb->s_bdev;
}

INLINE enum cache_kind kind_of(u64 mapping)
{
    u64 inode = 0, super_block = 0, device = 0;
    u16 mode = 0;
    READ_FIELD(inode, struct address_space, mapping, host);
    READ_FIELD(mode, struct inode, inode, i_mode);
    if ((mode & S_IFMT) == S_IFBLK)
        return CACHE_OF_DEVICE;
    READ_FIELD(super_block, struct inode, inode, i_sb);
    READ_FIELD(device, struct super_block, super_block, s_bdev);
    return (mode & S_IFMT) == S_IFREG && device ? CACHE_OF_FILE : CACHE_OF_OTHER;
}
