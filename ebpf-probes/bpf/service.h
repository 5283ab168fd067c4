// How long a disk operation would have taken with the device to itself.
//
// Each device's time is learned, by direction and size, from operations that overlapped no other.
// Until it is, and at the least, an operation is charged with the time since the one before it
// ended, which is exact for a device that does one at a time. Operations that are not timed get
// equal parts of that time.
#pragma once
#include "layout.h"
#include "log2.h"

// A class is a direction and a size.
enum { MAX_DEVICES = 1024, SIZES = 16, CLASSES = 2 * SIZES, SECTOR_SHIFT = 9 };

struct estimate {
    u64 ns_per_sector; // 0 until there have been two samples
    u64 first_sample;
};

struct service_model {
    u64 last_done_at;
    struct estimate estimates[CLASSES];
    // A sample from the last operation, if none ended during it, or 0. It is learned once the next
    // has ended, which shows whether the two overlapped.
    u64 last_ns_per_sector;
    u64 last_class;
};

MAP(service_models, MAP_LRU_HASH, u32, struct service_model, MAX_DEVICES, 0);

// A device on which only a sample of the operations is timed.
struct sampled_device {
    u32 device;
    u32 untimed;    // how many have ended since a timed one did
    u64 candidates; // counts those that a sample was taken from
    u64 skipped_at; // in jiffies
};

enum { SAMPLED_FOR_JIFFIES = 100 };

MAP(sampled_devices, MAP_ARRAY, u32, struct sampled_device, MAX_DEVICES, 0);

INLINE struct sampled_device *sampling_slot(u32 device)
{
    u32 slot = hash24(device) % MAX_DEVICES;
    return bpf_map_lookup_elem(&sampled_devices, &slot);
}

INLINE bool is_in_use(const struct sampled_device *slot)
{
    return bpf_jiffies64() - slot->skipped_at < SAMPLED_FOR_JIFFIES;
}

INLINE void note_untimed_end(u32 device)
{
    struct sampled_device *slot = sampling_slot(device);
    if (slot && slot->device == device && is_in_use(slot))
        slot->untimed++;
}

// The estimate rises slowly: the host may have stalled, and a busy device gives no uncontended
// samples, so a wrong estimate would stay. For the same reason it starts from the lower of two.
INLINE void learn(struct estimate *estimate, u64 seen)
{
    u64 known = estimate->ns_per_sector, most = known ? 4 * known : estimate->first_sample;
    if (most == 0)
        estimate->first_sample = seen;
    else if (seen < known)
        estimate->ns_per_sector = known - (known - seen) / 4;
    else // rounded up, or a fast disk's estimate would stay at a few nanoseconds
        estimate->ns_per_sector = known + ((seen < most ? seen : most) - known + 15) / 16;
}

INLINE struct estimate *estimate_for(struct service_model *model, u64 class)
{
    // Keeps the mask, which shows the verifier the bounds.
    asm volatile("" : "+r"(class));
    return &model->estimates[class % CLASSES];
}

// The first of a batch waits while the rest are submitted, so its time is only an upper bound.
INLINE void learn_from_last(struct service_model *model, bool was_alone)
{
    struct estimate *estimate = estimate_for(model, model->last_class);
    u64 seen = model->last_ns_per_sector;
    if (seen && (was_alone || seen < estimate->ns_per_sector))
        learn(estimate, seen);
    model->last_ns_per_sector = 0;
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
    struct sampled_device *slot = sampling_slot(device);
    u64 operations = 1;
    if (slot && slot->device == device) {
        operations += slot->untimed;
        slot->untimed = 0;
    }

    bool was_first = last_done_at <= queued_at && operations == 1;
    learn_from_last(model, was_first);
    u32 sectors = (bytes >> SECTOR_SHIFT) + 1;
    u64 class = (u64)(direction & 1) * SIZES + log2_floor(sectors) % SIZES;
    if (was_first) {
        model->last_ns_per_sector = latency / sectors;
        model->last_class = class;
        return latency;
    }
    u64 gap = now > last_done_at ? (now - last_done_at) / operations : 0;
    u64 learned = estimate_for(model, class)->ns_per_sector * sectors;
    u64 service = learned > gap ? learned : gap;
    return service < latency ? service : latency;
}
