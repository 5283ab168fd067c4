// How long a disk operation would have taken with the device to itself.
//
// An operation during which no other one ended had nobody ahead of it. From those, each device's
// time is learned by direction and size. Until it is, and at the least, an operation is charged
// with the time since the one before it ended, which is exact for a device that does one at a time.
#pragma once
#include "layout.h"
#include "log2.h"

enum { MAX_DEVICES = 1024, SIZE_CLASSES = 16, SECTOR_SHIFT = 9 };

struct service_model {
    u64 last_done_at;
    u64 alone_ns_per_sector[2][SIZE_CLASSES];
};

MAP(service_models, MAP_LRU_HASH, u32, struct service_model, MAX_DEVICES, 0);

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
INLINE u64 service_time(u32 device, u32 direction, u32 bytes, u64 queued_at, u64 now)
{
    struct service_model *model = bpf_map_lookup_elem(&service_models, &device);
    u64 latency = now - queued_at;
    if (!model) {
        static const struct service_model none;
        bpf_map_update_elem(&service_models, &device, &none, UPDATE_IF_ABSENT);
        return latency;
    }
    u64 last_done_at = model->last_done_at;
    model->last_done_at = now;

    u32 sectors = (bytes >> SECTOR_SHIFT) + 1;
    u64 *alone = &model->alone_ns_per_sector[direction & 1][log2_floor(sectors) % SIZE_CLASSES];
    if (last_done_at <= queued_at) {
        *alone = learn(*alone, latency / sectors);
        return latency;
    }
    u64 gap = now > last_done_at ? now - last_done_at : 0, learned = *alone * sectors;
    u64 service = learned > gap ? learned : gap;
    return service < latency ? service : latency;
}
