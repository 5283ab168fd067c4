// Disk bytes, operations, latency and service time, by owner and whole device.
//
// Reads, direct writes and metadata are charged when their bio is queued. A buffered write reaches
// the device much later and from a kernel thread, so its blocks are charged when they turn dirty.
// The file keeps the balance: writeback is paid from it, and its last writer is charged for any
// more. What is deleted before writeback is reported as cancelled.
//
// Bytes and operations are all counted. Of an owner with very many operations, a sample is timed.
#include "counter_map.h"
#include "dirty_files.h"
#include "in_flight.h"
#include "iomap.h"
#include "page_cache.h"
#include "sampling.h"
#include "service.h"
#include "table.h"
#include "task_tag.h"
#include "tenant_limit.h"

enum { MAX_BIOS_PER_REQUEST = 256 };

INLINE u32 whole_device(struct block_device *device)
{
    return device->bd_disk->part0->bd_dev;
}

// The process and the thread of a task that may have a slot in a counter map, or 0.
INLINE u64 metered_thread_of(struct task_struct *task)
{
    u32 process = task->tgid;
    return counter_map_of(process) ? (u64)process << 32 | own_id(task) : 0;
}

// Not static, for the same reason as complete_bio().
__attribute__((noinline)) int add_to_counters(u64 metered_thread, u64 device, u64 counter,
                                              u64 amount)
{
    struct thread_counters *counters =
        metered_thread ? counters_in(counter_map_of(metered_thread >> 32), metered_thread) : NULL;
    for (int at = 0; counters && at < DISKS_PER_THREAD; at++) {
        struct disk_counters *disk = &counters->disks[at];
        if (disk->device == 0)
            disk->device = device;
        if (disk->device == device && counter <= DISK_SERVICE) {
            ATOMIC_ADD(disk->counters[counter], amount);
            ATOMIC_ADD(counters->events, 1);
            break;
        }
    }
    return 0;
}

// I/O is counted at the top of a stack of devices. These two spot it on its way further down.
INLINE bool is_loop_worker(struct task_struct *task)
{
    const u32 flags = PF_KTHREAD | PF_LOCAL_THROTTLE | PF_MEMALLOC_NOIO;
    return (task->flags & flags) == flags;
}

INLINE bool is_under_another_device(struct block_device *device)
{
    return device->bd_holder_dir->sd->dir.children.rb_node != NULL;
}

// A bio that a throttle held back is queued by a kernel thread, but still names its cgroup.
INLINE u64 submitter_of(struct bio *bio, struct task_struct *task)
{
    if (task->flags & PF_KTHREAD) {
        struct cgroup *cgroup = bio->bi_blkg->blkcg->css.cgroup;
        if (cgroup->level > 0)
            return is_v2(cgroup) ? owner_of_cgroup(cgroup) : OWNER_V1 | cgroup->kn->id;
    }
    return owner_of_work(task);
}

#define REQ(flag) (1U << ENUM_VALUE(enum req_flag_bits, __REQ_##flag))

// The first folio of a write, or 0 if that is not the writeback of data.
INLINE u64 written_back_from(struct bio *bio)
{
    const u32 direct = REQ(SYNC) | REQ(IDLE);
    if ((bio->bi_opf & direct) == direct || (bio->bi_opf & REQ(META)))
        return 0;
    u64 page = 0;
    READ_FIELD(page, struct bio_vec, address_of(bio->bi_io_vec), bv_page);
    return folio_of(page);
}

// Makes the current task a file's last writer. Files that only others write are not kept.
INLINE struct dirty_file *note_writer(struct file_key key)
{
    struct task_struct *task = bpf_get_current_task_btf();
    u64 owner = is_loop_worker(task) ? OWNER_NONE : owner_of_work(task);
    struct dirty_file *file = dirty_file(key);
    if (!file && (owner != OWNER_NONE || scope == ROOT_CGROUP))
        file = add_dirty_file(key);
    if (!file)
        return NULL;
    file->is_final = file->prepaid > 0 && (file->is_final || file->writer != owner);
    file->writer = owner;
    return file;
}

// Charges the current task for blocks of a file that have turned dirty.
INLINE void prepay(struct dirty_file *file, struct inode *inode, u64 bytes)
{
    struct task_struct *task = bpf_get_current_task_btf();
    u32 device = whole_device(inode->i_sb->s_bdev);
    ATOMIC_ADD(file->prepaid, bytes);
    u64 owner = is_loop_worker(task) ? OWNER_NONE : owner_of_work(task);
    struct row *row = row_of(owner, device);
    if (!row)
        return;
    ATOMIC_ADD(row->counters[DISK_DIRTIED], bytes);
    debit(owner, POINT_DISK_WRITE, device, bytes);
    u64 metered_thread = metered_thread_of(task);
    if (metered_thread) {
        file->is_final = true;
        add_to_counters(metered_thread, device, DISK_BYTES + WRITE, bytes);
    }
}

// ext4 and others with buffer heads report each block, before they mark it or its folio.
SEC("tp_btf/block_dirty_buffer")
int disk_block_dirtied(const u64 *args)
{
    struct buffer_head *buffer = (struct buffer_head *)args[0];
    if (buffer->b_state & (1ULL << ENUM_VALUE(enum bh_state_bits, BH_Dirty)))
        return 0;
    struct address_space *cache = FIELD_EXISTS(struct buffer_head, b_folio)
                                      ? buffer->b_folio->mapping
                                      : buffer->b_page->mapping;
    if (!is_file_on_a_device(cache->host))
        return 0;
    struct dirty_file *file = note_writer((struct file_key){.mapping = address_of(cache)});
    if (file) {
        file->has_buffers = true;
        prepay(file, cache->host, buffer->b_size);
    }
    return 0;
}

SEC("tp_btf/iomap_iter")
int disk_write_began(const u64 *args)
{
    struct iomap_iter *iter = (struct iomap_iter *)args[0];
    if (!begins_buffered_write(iter) || !is_file_on_a_device(iter->inode))
        return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    struct range *write = bpf_task_storage_get(&current_writes, task, NULL, STORAGE_CREATE);
    if (!write)
        return 0;
    *write = range_of(iter);
    u64 bytes = added_to_dirty_folios(write, iter->inode->i_blkbits);
    struct dirty_file *file =
        bytes ? note_writer((struct file_key){.mapping = write->mapping}) : NULL;
    if (file)
        prepay(file, iter->inode, bytes);
    return 0;
}

SEC("tp_btf/writeback_dirty_folio")
int disk_folio_dirtied(const u64 *args)
{
    struct address_space *cache = (struct address_space *)args[1];
    if (!cache)
        return 0;
    u64 mapping = address_of(cache), folio = address_of((void *)args[0]);
    if (!is_file_on_a_device(cache->host)) {
        note_writer(key_of(mapping, kind_of(mapping), folio));
        return 0;
    }
    struct file_key key = {.mapping = mapping};
    struct dirty_file *file = dirty_file(key);
    if (file && file->has_buffers)
        return 0;
    file = note_writer(key);
    if (!file)
        return 0;
    // Where nothing says how much of the folio is dirty, one block is certain.
    u64 bytes = part_in_current_write(bpf_get_current_task_btf(), mapping, folio);
    bytes = bytes ? bytes : 1ULL << cache->host->i_blkbits;
    ATOMIC_ADD(file->uncertain, folio_bytes(folio) - bytes);
    prepay(file, cache->host, bytes);
    return 0;
}

// By now the folio is marked clean, whatever it was. If it was clean, and the balance was for other
// folios, those are charged again at writeback.
SEC("tp_btf/mm_filemap_delete_from_page_cache")
int disk_folio_dropped(const u64 *args)
{
    struct folio *folio = (struct folio *)args[0];
    struct inode *inode = folio->mapping->host;
    bool is_deleted = inode->i_nlink == 0 || folio->index * page_size >= (u64)inode->i_size;
    if (!is_deleted || !is_file_on_a_device(inode))
        return 0;
    struct dirty_file *file = dirty_file((struct file_key){.mapping = address_of(folio->mapping)});
    u64 bytes = file ? take_prepaid(file, folio_bytes(address_of(folio))) : 0;
    if (bytes == 0 || file->is_final)
        return 0;
    ATOMIC_ADD(file->uncertain, bytes);
    struct row *row = row_of(file->writer, whole_device(inode->i_sb->s_bdev));
    if (row)
        ATOMIC_ADD(row->counters[DISK_DIRTIED], -bytes);
    return 0;
}

// How many bios this one stands for, or 0 if it is not to be timed.
INLINE u32 sample_weight(const struct in_flight_io *io)
{
    struct sampled_device *slot = sampling_slot(io->device);
    // A flush takes far longer than the rest, and a daemon's thread serves many workflows.
    if (!slot || (slot->device != io->device && is_in_use(slot)) || io->bytes == 0 ||
        io->metered_thread)
        return 1;
    u64 key = io->owner + io->device * HASH_FACTOR;
    u64 period = 1 + events_to_skip(key, 1, bpf_jiffies64() * tick_ns);
    // These hashes are spread evenly, and in step with no pattern of a workload's.
    if (hash24(slot->candidates++) * period >> 24 == 0)
        return period;
    slot->device = io->device;
    slot->skipped_at = bpf_jiffies64();
    return 0;
}

SEC("tp_btf/block_bio_queue")
int disk_queued(const u64 *args)
{
    struct bio *bio = (struct bio *)args[0];
    struct task_struct *task = bpf_get_current_task_btf();
    u32 operation = bio->bi_opf & REQ_OP_MASK;
    u64 bytes = bio->bi_iter.bi_size;
    bool is_flush = bytes == 0 && (bio->bi_opf & REQ(PREFLUSH));
    if (operation > REQ_OP_WRITE || (bytes == 0 && !is_flush))
        return 0;
    if (is_loop_worker(task) || is_under_another_device(bio->bi_bdev))
        return 0;

    u64 owner = submitter_of(bio, task);
    u64 folio = operation == REQ_OP_WRITE && !is_flush ? written_back_from(bio) : 0;
    u64 mapping = folio ? mapping_of(folio) : 0;
    if (mapping) {
        enum cache_kind kind = kind_of(mapping);
        // A journal lives in its device's cache too, but has a thread of its own.
        bool is_data = kind != CACHE_OF_DEVICE || (task->flags & PF_WQ_WORKER);
        struct dirty_file *file = is_data ? dirty_file(key_of(mapping, kind, folio)) : NULL;
        if (file)
            owner = file->writer;
        // A file that has lost its place in the table has most likely been paid for.
        if (kind == CACHE_OF_FILE)
            bytes = file ? settle(file, bytes) : 0;
    }

    // Those who are watched wait behind the I/O of the others too.
    if (owner == OWNER_NONE && scope != ROOT_CGROUP)
        owner = OWNER_UNWATCHED;

    struct in_flight_io io = {
        .owner = owner,
        .device = whole_device(bio->bi_bdev),
        .direction = operation == REQ_OP_WRITE ? WRITE : READ,
        .bytes = bio->bi_iter.bi_size,
        .metered_thread = metered_thread_of(task),
    };
    struct row *row = row_of(owner, io.device);
    if (!row)
        return 0;
    ATOMIC_ADD(row->counters[DISK_BYTES + (io.direction & 1)], bytes);
    ATOMIC_ADD(row->counters[DISK_OPS + (io.direction & 1)], 1);
    debit(owner, POINT_DISK_READ + io.direction, io.device, bytes);
    debit(owner, POINT_DISK_IOPS, io.device, 1);
    if (io.metered_thread) {
        add_to_counters(io.metered_thread, io.device, DISK_BYTES + io.direction, bytes);
        add_to_counters(io.metered_thread, io.device, DISK_OPS + io.direction, 1);
    }
    io.weight = sample_weight(&io);
    // An earlier bio at this address may have ended unseen, and this one's end is not to count for
    // it.
    if (io.weight == 0 && !is_in_flight(number_of(bio)))
        return 0;
    io.queued_at = bpf_ktime_get_ns();
    begin_io(number_of(bio), &io);
    return 0;
}

// A split bio lives on as its own last piece, so that piece ends the operation. Bios that were
// merged are served together: the first is charged for all the `bytes`, and the others have none.
// Not static: the verifier then checks it once, not once for each turn of the caller's loop.
__attribute__((noinline)) int complete_bio(u64 bio, u32 bytes)
{
    struct in_flight_io io;
    if (!end_io(bio, &io))
        return 0;
    u64 now = bpf_ktime_get_ns(), latency = now - io.queued_at;
    u32 direction = io.direction & 1, size = bytes > io.bytes ? bytes : io.bytes;
    bool is_flush = io.bytes == 0;
    u64 service = bytes || is_flush
                      ? service_time(io.device, direction, is_flush ? 0 : size, io.queued_at, now)
                      : 0;
    struct row *row = row_of(io.owner, io.device);
    if (row) {
        ATOMIC_ADD(row->counters[DISK_LATENCY + direction], latency * io.weight);
        ATOMIC_ADD(row->counters[DISK_SERVICE], service * io.weight);
    }
    if (io.metered_thread) {
        add_to_counters(io.metered_thread, io.device, DISK_LATENCY + direction, latency);
        add_to_counters(io.metered_thread, io.device, DISK_SERVICE, service);
    }
    return 0;
}

// Devices with a request queue report whole requests...
SEC("tp_btf/block_rq_complete")
int disk_rq_done(const u64 *args)
{
    struct bio *bio = ((struct request *)args[0])->bio;
    if (bio && !is_in_flight(number_of(bio))) {
        note_untimed_end(whole_device(bio->bi_bdev));
        if (!bio->bi_next)
            return 0;
    }
    for (int seen = 0; seen < MAX_BIOS_PER_REQUEST && bio; seen++) {
        complete_bio(number_of(bio), seen == 0 ? args[2] : 0);
        bio = bio->bi_next;
    }
    return 0;
}

// ...and the others, such as device-mapper and md, each bio.
SEC("tp_btf/block_bio_complete")
int disk_bio_done(const u64 *args)
{
    struct bio *bio = (struct bio *)args[1];
    if (is_in_flight(number_of(bio)))
        return complete_bio(number_of(bio), 1);
    note_untimed_end(whole_device(bio->bi_bdev));
    return 0;
}
