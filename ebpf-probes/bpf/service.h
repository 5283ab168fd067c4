// How long a disk operation would have taken with the device to itself.
//
// An operation during which no other one ended had nobody ahead of it. From those, each device's
// time is learned by direction and size. Until it is, and at the least, an operation is charged
// with the time since the one before it ended, which is exact for a device that does one at a time.
// Operations that are not timed get equal parts of that time.
#pragma once
#include "layout.h"
#include "log2.h"

enum { MAX_DEVICES = 1024, SIZE_CLASSES = 16, SECTOR_SHIFT = 9 };

struct service_model {
    u64 last_done_at;
    u64 alone_ns_per_sector[2][SIZE_CLASSES];
};

MAP(service_models, MAP_LRU_HASH, u32, struct service_model, MAX_DEVICES, 0);

// How many of a device's operations have gone untimed since a timed one ended.
struct untimed {
    u32 device;
    u32 count;
    u64 serial; // of the last operation that could have
};

MAP(untimed_by_device, MAP_ARRAY, u32, struct untimed, MAX_DEVICES, 0);

// NULL while another device has the slot.
INLINE struct untimed *untimed_at(u32 device)
{
    u32 slot = hash24(device) % MAX_DEVICES;
    struct untimed *untimed = bpf_map_lookup_elem(&untimed_by_device, &slot);
    return untimed && (untimed->device == device || untimed->count == 0) ? untimed : NULL;
}

// The estimate rises slowly: the host may have stalled, and a busy device gives no uncontended
// samples, so a wrong estimate would stay.
INLINE u64 learn(u64 known, u64 seen)
{
    if (seen < known)
        return known - (known - seen) / 4;
    if (known && seen > 4 * known)
        seen = 4 * known;
    return known + (seen - known) / 16;
}

// Two CPUs may update a device's model at once. One sample is lost then, which does no harm.
// The operation is a request of so many `bytes`, into which others may have been merged.
INLINE u64 service_time(const struct in_flight_io *io, u32 bytes, u64 now)
{
    u32 device = io->device;
    u64 queued_at = io->queued_at;
    struct service_model *model = bpf_map_lookup_elem(&service_models, &device);
    u64 latency = now - queued_at;
    if (!model) {
        static const struct service_model none;
        bpf_map_update_elem(&service_models, &device, &none, UPDATE_IF_ABSENT);
        return latency;
    }
    u64 last_done_at = model->last_done_at;
    model->last_done_at = now;
    struct untimed *untimed = untimed_at(device);
    u64 operations = 1;
    if (untimed) {
        operations += untimed->count;
        untimed->count = 0;
    }

    u32 sectors = (bytes >> SECTOR_SHIFT) + 1;
    u64 *alone = &model->alone_ns_per_sector[io->direction & 1][log2_floor(sectors) % SIZE_CLASSES];
    if (last_done_at <= queued_at && operations == 1) {
        *alone = learn(*alone, latency / sectors);
        return latency;
    }
    u64 gap = now > last_done_at ? now - last_done_at : 0;
    u64 merged = io->bytes ? bytes / io->bytes : 1;
    if (operations > merged)
        gap = gap * merged / operations;
    u64 learned = *alone * sectors;
    u64 service = learned > gap ? learned : gap;
    return service < latency ? service : latency;
}
