// The files that have data in the page cache which is not on their device yet.
#pragma once
#include "page_cache.h"

enum { MAX_DIRTY_FILES = 16384, REGION_SHIFT = 20 };

struct file_key {
    u64 mapping;
    u64 region;
};

struct dirty_file {
    u64 writer;        // the last one
    long long prepaid; // bytes that are charged and not yet written
    u64 uncertain;     // bytes of dirty folios that are not charged, and may be written too
    bool has_buffers;  // its file system reports each block that turns dirty
    bool is_final;     // the balance is several writers', or in a daemon's claims
};

MAP(dirty_files, MAP_LRU_HASH, struct file_key, struct dirty_file, MAX_DIRTY_FILES, 0);

// Where only writeback tells the device, as on btrfs, only writeback is charged. Each region of
// such a file has a last writer of its own, so that workflows which share it are told apart.
INLINE struct file_key key_of(u64 mapping, enum cache_kind kind, u64 folio)
{
    u64 region = kind == CACHE_OF_OTHER ? folio_start(folio) >> REGION_SHIFT : 0;
    return (struct file_key){mapping, region};
}

INLINE struct dirty_file *dirty_file(struct file_key key)
{
    return bpf_map_lookup_elem(&dirty_files, &key);
}

INLINE struct dirty_file *add_dirty_file(struct file_key key)
{
    const struct dirty_file fresh = {};
    bpf_map_update_elem(&dirty_files, &key, &fresh, UPDATE_IF_ABSENT);
    return dirty_file(key);
}

// Returns the part of `bytes` that was prepaid. If two CPUs both take the last of it, the balance
// is negative until the next write.
INLINE u64 take_prepaid(struct dirty_file *file, u64 bytes)
{
    long long balance = file->prepaid;
    if (balance <= 0)
        return 0;
    u64 taken = bytes < (u64)balance ? bytes : balance;
    ATOMIC_ADD(file->prepaid, -taken);
    return taken;
}

// The part of a writeback that is not charged yet. A file that has lost its place in the table has
// lost its balance too, so no more is charged than was left uncertain.
INLINE u64 settle(struct dirty_file *file, u64 bytes)
{
    u64 excess = bytes - take_prepaid(file, bytes), uncertain = file->uncertain;
    u64 due = excess < uncertain ? excess : uncertain;
    file->uncertain = uncertain - due;
    return due;
}
