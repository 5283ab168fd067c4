// Counter maps: memory that the probes share with one metered daemon each.
//
// A cgroup cannot tell apart the workflows inside a daemon, and only the daemon knows which one a
// thread serves at each instant. So the probes keep counters for each thread and socket that has
// claimed a slot in the counter map, and the daemon attributes the counts to workflows.
//
// The daemon can write all of its map. Nothing read from one decides what the agent is told.
#pragma once
#include "kernel.h"
#include "layout.h"

enum { THREAD_SLOTS = 2048, SOCKET_SLOTS = 16384, SLOT_CHOICES = 8, DISKS_PER_THREAD = 7 };

struct disk_counters {
    u64 device;      // 0 while it is free
    u64 counters[7]; // as in a row
};

struct thread_counters {
    u64 events;   // times that it has left a CPU or used a disk
    u64 cpu_time; // the scheduler's totals
    u64 cpu_wait;
    u64 padding[5];
    struct disk_counters disks[DISKS_PER_THREAD];
};

struct socket_counters {
    u64 counters[4]; // as in a row
};

struct counter_map {
    u64 thread_ids[THREAD_SLOTS]; // in the daemon's PID namespace
    u64 socket_ids[SOCKET_SLOTS]; // cookies
    struct thread_counters threads[THREAD_SLOTS];
    struct socket_counters sockets[SOCKET_SLOTS];
};

// By the ID of the daemon's process.
struct {
    MAP_NUMBER(type, MAP_HASH_OF_MAPS);
    MAP_NUMBER(max_entries, MAX_COUNTER_MAPS);
    u32 *key;
    struct {
        MAP_NUMBER(type, MAP_ARRAY);
        MAP_NUMBER(max_entries, 1);
        MAP_NUMBER(map_flags, MAP_MMAPABLE);
        MAP_NUMBER(key_size, sizeof(u32));
        MAP_NUMBER(value_size, sizeof(struct counter_map));
    } * values[];
} counter_maps SEC(".maps");

// A bit for each daemon's process and one for its cgroup, by the low bits of their IDs. It spares
// nearly all others the hash tables.
MAP(daemon_hints, MAP_ARRAY, u32, u64, DAEMON_HINT_WORDS, 0);

INLINE bool may_be_daemon(u64 id)
{
    u32 at = id / 64 % DAEMON_HINT_WORDS;
    u64 *word = bpf_map_lookup_elem(&daemon_hints, &at);
    return word && (*word >> id % 64 & 1);
}

INLINE struct counter_map *counter_map_of(u32 process)
{
    u32 only = 0;
    void *map = may_be_daemon(process) ? bpf_map_lookup_elem(&counter_maps, &process) : NULL;
    return map ? bpf_map_lookup_elem(map, &only) : NULL;
}

// The slot that has this ID, or `slots` if none has.
INLINE u64 find_slot(const volatile u64 *ids, u64 slots, u64 id)
{
    u64 first = hash24(id) & (slots - SLOT_CHOICES);
    for (u64 choice = 0; choice < SLOT_CHOICES; choice++)
        if (ids[first + choice] == id)
            return first + choice;
    return slots;
}

// A thread's ID as it knows it.
INLINE u32 own_id(struct task_struct *task)
{
    struct pid *pid = task->thread_pid;
    u64 level = pid->level;
    if (level == 0)
        return task->pid;
    u32 id = 0;
    u64 innermost = FIELD_OFFSET(struct pid, numbers) + level * TYPE_SIZE(struct upid);
    READ_FIELD(id, struct upid, address_of(pid) + innermost, nr);
    return id;
}

INLINE struct thread_counters *counters_in(struct counter_map *counter_map, u32 thread)
{
    u64 slot = counter_map && thread ? find_slot(counter_map->thread_ids, THREAD_SLOTS, thread)
                                     : THREAD_SLOTS;
    return slot < THREAD_SLOTS ? &counter_map->threads[slot] : NULL;
}

INLINE struct thread_counters *counters_of(struct task_struct *task)
{
    struct counter_map *counter_map = counter_map_of(task->tgid);
    return counter_map ? counters_in(counter_map, own_id(task)) : NULL;
}
