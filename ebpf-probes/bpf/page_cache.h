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

INLINE struct page_header header_of(const void *page)
{
    struct page_header header = {};
    bpf_probe_read_kernel(&header, sizeof(header), page);
    return header;
}

INLINE u64 folio_bytes(struct folio *folio)
{
    if (!(header_of(folio).flags & (1ULL << ENUM_VALUE(enum pageflags, PG_head))))
        return page_size;
    u8 order = FIELD_EXISTS(struct folio, _folio_order) ? folio->_folio_order : folio->_flags_1;
    return page_size << order;
}

// A tail page holds either the address of its folio's first page, or a mask that yields it. A
// mask is never an address just below the page.
INLINE u64 first_page_of(u64 page)
{
    const u64 farthest = 1 << 26;
    u64 head = header_of((void *)page).head;
    if (!(head & 1))
        return page;
    return page - (head - 1) < farthest ? head - 1 : page & head;
}

// The address_space that the page is cached in, or 0.
INLINE u64 mapping_of(u64 page)
{
    const u64 not_a_file = 3;
    u64 mapping = 0;
    READ_FIELD(mapping, struct page, first_page_of(page), mapping);
    return mapping & not_a_file ? 0 : mapping;
}

enum cache_kind {
    CACHE_OF_DEVICE, // a block device's own cache: metadata, or a raw writer's data
    CACHE_OF_FILE,   // a file on one block device
    CACHE_OF_OTHER,  // a file on several devices or on none, or a directory
};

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
