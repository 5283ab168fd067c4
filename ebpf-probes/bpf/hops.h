// Follows a request through a proxy or a pooler on this host.
//
// A hop's thread that reads one tenant's request and then connects or writes upstream does that for
// the same tenant. The upstream socket is linked to the tenant until its reply is read, and the
// next server finds the link through its own end. In any other order of events there is no link.
#pragma once
#include "task_tag.h"

enum { MAX_LINKS = 8192 };

enum link_state {
    LINK_ANSWERED,
    LINK_CONNECTED, // for its tenant, whose request is yet to be written
    LINK_SENT,
    LINK_MULTIPLEXED, // it has had requests of several tenants under way, and is never linked again
};

struct link {
    u32 tenant;
    u32 state;
};

// By the cookie of the hop's socket.
MAP(links, MAP_LRU_HASH, u64, struct link, MAX_LINKS, 0);

// A read that found nothing counts only until the next.
INLINE void note_read_for(struct task_tag *tag, u32 tenant, bool is_empty)
{
    bool is_first = tag->last_read == NO_TENANT || tag->was_read_empty;
    if (tag->last_read == tenant)
        is_empty &= tag->was_read_empty;
    else
        tag->last_read = is_first && tenant != NO_TENANT ? tenant : SEVERAL_TENANTS;
    tag->was_read_empty = is_empty && tag->last_read != SEVERAL_TENANTS;
}

// The tenant whose request the thread passes on now, if that is certain.
INLINE u32 take_last_read(struct task_tag *tag)
{
    u32 tenant = tag->last_read;
    tag->last_read = NO_TENANT;
    return tenant == SEVERAL_TENANTS ? NO_TENANT : tenant;
}

INLINE void link_connected(u64 socket, u32 tenant)
{
    struct link link = {tenant, tenant == NO_TENANT ? LINK_ANSWERED : LINK_CONNECTED};
    bpf_map_update_elem(&links, &socket, &link, UPDATE_ANY);
}

// For a write upstream, by a thread that has last read for `reader`. Returns whom it is for.
INLINE u32 link_written(u64 socket, u32 reader)
{
    struct link *link = bpf_map_lookup_elem(&links, &socket);
    if (!link) {
        struct link first = {reader, LINK_SENT};
        bpf_map_update_elem(&links, &socket, &first, UPDATE_ANY);
        return reader;
    }
    if (link->state == LINK_SENT && reader != NO_TENANT && link->tenant != NO_TENANT &&
        reader != link->tenant)
        *link = (struct link){NO_TENANT, LINK_MULTIPLEXED};
    else if (link->state == LINK_ANSWERED)
        *link = (struct link){reader, LINK_SENT};
    else if (link->state == LINK_CONNECTED)
        link->state = LINK_SENT;
    return link->tenant;
}

// For a read from upstream. Returns whom it is for.
INLINE u32 link_answered(u64 socket)
{
    struct link *link = bpf_map_lookup_elem(&links, &socket);
    if (link && link->state == LINK_SENT)
        link->state = LINK_ANSWERED;
    return link ? link->tenant : NO_TENANT;
}

// Whom the request is for that the hop's socket has sent.
INLINE u32 linked_tenant(u64 socket)
{
    struct link *link = bpf_map_lookup_elem(&links, &socket);
    bool is_open = link && (link->state == LINK_CONNECTED || link->state == LINK_SENT);
    return is_open ? unless_void(link->tenant) : NO_TENANT;
}
