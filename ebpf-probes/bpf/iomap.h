// How much of a large folio a buffered write dirties, on XFS and other file systems that use iomap.
//
// They write back only the dirty blocks of a folio, and no tracepoint reports a block. So the range
// of a write is noted when it begins. A folio that then turns dirty counts as far as it is in the
// range. In a folio that was dirty already, iomap's own bitmap shows which blocks are not.
#pragma once
#include "page_cache.h"

enum { MAX_BITMAP_WORDS = 9 }; // 512 blocks, wherever they start in a word

// A part of a file, from the start of one block to the end of another.
struct range {
    u64 mapping;
    u64 start;
    u64 end;
};

MAP(current_writes, MAP_TASK_STORAGE, int, struct range, 0, MAP_NO_PREALLOC);

// An iteration has no mapping until its first step.
INLINE bool begins_buffered_write(struct iomap_iter *iter)
{
    u32 kind = iter->flags & (IOMAP_WRITE | IOMAP_DIRECT | IOMAP_DAX);
    return kind == IOMAP_WRITE && iter->iomap.length == 0 && iter->len > 0;
}

INLINE struct range range_of(struct iomap_iter *iter)
{
    u64 within_block = (1ULL << iter->inode->i_blkbits) - 1;
    return (struct range){
        .mapping = address_of(iter->inode->i_mapping),
        .start = iter->pos & ~within_block,
        .end = (iter->pos + iter->len + within_block) & ~within_block,
    };
}

// The bytes that two spans have in common.
INLINE u64 overlap(u64 start, u64 end, u64 other_start, u64 other_end)
{
    start = start > other_start ? start : other_start;
    end = end < other_end ? end : other_end;
    return end > start ? end - start : 0;
}

// The zeros among the bits `first` up to `end` of a bitmap in the kernel.
// Not static: the verifier then checks it once.
__attribute__((noinline)) u64 count_zeros(u64 bitmap, u64 first, u64 end)
{
    u64 zeros = 0;
    for (int turn = 0; turn < MAX_BITMAP_WORDS && first < end; turn++) {
        u64 word = ~0ULL, count = overlap(first, end, first, (first | 63) + 1);
        bpf_probe_read_kernel(&word, sizeof(word), (void *)(bitmap + first / 64 * sizeof(word)));
        zeros += __builtin_popcountll((~word >> (first % 64)) << (64 - count));
        first += count;
    }
    return zeros;
}

// If the folio is dirty, the bytes of its clean blocks from `start` to `end` in the file. Before
// Linux 6.6 iomap has no bits for that, and a folio is dirty as a whole.
__attribute__((noinline)) u64 clean_bytes_in(u64 folio, u64 start, u64 end, u64 block_bits)
{
    if (!FIELD_EXISTS(struct iomap_folio_state, state) || !folio || !has_flag(folio, PG(dirty)))
        return 0;
    u64 state = 0, from = folio_start(folio), size = folio_bytes(folio);
    READ_FIELD(state, struct folio, folio, private);
    if (!state)
        return 0;
    // A bit for each block that is up to date comes first, and then one for each that is dirty.
    u64 first = (size + (start > from ? start - from : 0)) >> block_bits;
    u64 count = overlap(start, end, from, from + size) >> block_bits;
    u64 bitmap = state + FIELD_OFFSET(struct iomap_folio_state, state);
    return count_zeros(bitmap, first, first + count) << block_bits;
}

// What a write is about to add to folios that are dirty already. It looks at the folios at both
// ends; one between them that is partly dirty is rare, and is settled at writeback.
INLINE u64 added_to_dirty_folios(const struct range *write, u64 block_bits)
{
    u64 first = folio_at(write->mapping, write->start / page_size);
    u64 bytes = clean_bytes_in(first, write->start, write->end, block_bits);
    if (first && write->end <= folio_start(first) + folio_bytes(first))
        return bytes;
    u64 last = folio_at(write->mapping, (write->end - 1) / page_size);
    return last == first ? bytes
                         : bytes + clean_bytes_in(last, write->start, write->end, block_bits);
}

// The part of a folio that is in the task's current write, if that goes through iomap.
INLINE u64 part_in_current_write(struct task_struct *task, u64 mapping, u64 folio)
{
    struct range *write = bpf_task_storage_get(&current_writes, task, NULL, 0);
    if (!write || write->mapping != mapping)
        return 0;
    u64 from = folio_start(folio);
    return overlap(write->start, write->end, from, from + folio_bytes(folio));
}
