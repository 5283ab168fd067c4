// Boards: memory that the probes share with one metered daemon each.
//
// A cgroup cannot tell apart the workflows inside a daemon, and only the daemon knows which one a
// thread serves at each instant. So the probes keep a tally for each thread and socket that has
// taken a seat on the board, and the daemon deals the tallies out.
//
// The daemon can write all of its board. Nothing read from one decides what the agent is told.
#pragma once
#include "kernel.h"
#include "layout.h"

enum { THREAD_SEATS = 2048, SOCKET_SEATS = 16384, SEAT_CHOICES = 8, DISKS_PER_THREAD = 7 };

struct disk_tally {
    u64 device;      // 0 while it is free
    u64 counters[7]; // as in a row
};

struct thread_tally {
    u64 events;   // times that it has left a CPU or used a disk
    u64 cpu_time; // the scheduler's totals
    u64 cpu_wait;
    u64 padding[5];
    struct disk_tally disks[DISKS_PER_THREAD];
};

struct socket_tally {
    u64 counters[4]; // as in a row
};

struct board {
    u64 thread_ids[THREAD_SEATS]; // in the daemon's PID namespace
    u64 socket_ids[SOCKET_SEATS]; // cookies
    struct thread_tally threads[THREAD_SEATS];
    struct socket_tally sockets[SOCKET_SEATS];
};

// By the ID of the daemon's process.
struct {
    MAP_NUMBER(type, MAP_HASH_OF_MAPS);
    MAP_NUMBER(max_entries, MAX_BOARDS);
    u32 *key;
    struct {
        MAP_NUMBER(type, MAP_ARRAY);
        MAP_NUMBER(max_entries, 1);
        MAP_NUMBER(map_flags, MAP_MMAPABLE);
        MAP_NUMBER(key_size, sizeof(u32));
        MAP_NUMBER(value_size, sizeof(struct board));
    } * values[];
} boards SEC(".maps");

INLINE struct board *board_of(u32 process)
{
    u32 only = 0;
    void *map = bpf_map_lookup_elem(&boards, &process);
    return map ? bpf_map_lookup_elem(map, &only) : NULL;
}

// The seat that has this ID, or `seats` if none has.
INLINE u64 seat_of(const volatile u64 *ids, u64 seats, u64 id)
{
    u64 first = scatter(id) & (seats - SEAT_CHOICES);
    for (u64 choice = 0; choice < SEAT_CHOICES; choice++)
        if (ids[first + choice] == id)
            return first + choice;
    return seats;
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

INLINE struct thread_tally *tally_on(struct board *board, u32 thread)
{
    u64 seat = board && thread ? seat_of(board->thread_ids, THREAD_SEATS, thread) : THREAD_SEATS;
    return seat < THREAD_SEATS ? &board->threads[seat] : NULL;
}

INLINE struct thread_tally *tally_of(struct task_struct *task)
{
    struct board *board = board_of(task->tgid);
    return board ? tally_on(board, own_id(task)) : NULL;
}
