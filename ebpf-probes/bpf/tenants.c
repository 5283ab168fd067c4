// Follows the threads of split servers from socket to socket. These programs are attached only
// while a server is split.
//
// After a read, a thread works for that connection. What it does after a write is for the
// connection that it writes next, such as compressing a reply, or else the end of the last request.
#include "hops.h"
#include "mysql_pause.h"
#include "pg_pause.h"
#include "pg_title.h"
#include "socket.h"
#include "socket_tag.h"
#include "table.h" // the CPU probe's

enum access { READ_REQUEST, READ_NOTHING, READ_REPLY, WRITE_ANY };

// Not static, like the others below: the verifier then checks it once.
__attribute__((noinline)) int charge_cpu(u64 owner, u64 counter, u64 nanoseconds)
{
    struct row *row = nanoseconds ? row_of(owner, 0) : NULL;
    if (row)
        ATOMIC_ADD(row->counters[counter % ROW_WIDTH], nanoseconds);
    if (row && counter == CPU_TIME)
        debit(owner, POINT_CPU, 0, nanoseconds);
    return 0;
}

// The current task has used a connection of `tenant`, whose request came at `arrived_at`.
__attribute__((noinline)) int work_for(struct task_tag *tag, u32 tenant, u32 access, u64 arrived_at)
{
    if (!tag)
        return 0;
    u64 now = bpf_ktime_get_ns();
    if (!tag->follows_sockets) {
        tag->follows_sockets = true;
        tag->counted_at = tag->woke_at = now;
        tag->is_mysql = is_mysql_thread(bpf_get_current_task_btf());
    }
    u32 last = unless_void(tag->tenant);
    bool was_for_this = tag->has_written && (access == WRITE_ANY || last == NO_TENANT);
    if (tenant != last || tag->has_written || access == WRITE_ANY)
        charge_cpu(with_tenant(tag->server, was_for_this ? tenant : last), CPU_TIME,
                   take_due(tag, unreported_time(tag, now)));

    if (tenant != NO_TENANT && tenant != tag->last_tenant) {
        tag->is_shared |= tag->last_tenant != NO_TENANT;
        tag->last_tenant = tenant;
        if (tag->is_postgresql)
            note_leader(bpf_get_current_task_btf(), tag->server, tenant);
    }
    u64 busy_since = arrived_at > tag->woke_at ? arrived_at : tag->woke_at;
    if (arrived_at && tag->is_shared && now > busy_since)
        charge_cpu(with_tenant(tag->server, tenant), CPU_QUEUED, now - busy_since);

    tag->tenant = tenant;
    tag->has_written = access == WRITE_ANY;
    tag->unanswered = 0;
    if (tag->is_mysql && !tag->has_written)
        tag->began_at = 0;
    if (access == READ_REPLY)
        tag->last_read = NO_TENANT;
    if (access != WRITE_ANY)
        note_read_for(tag, tenant, access == READ_NOTHING);
    return 0;
}

// The tenant behind a caller, which is not the caller itself if that is a hop.
INLINE u32 behind_caller(struct task_tag *tag, u32 tenant, u64 caller, u64 caller_socket)
{
    struct tenant *known = tenant_at(tenant);
    tag->is_direct = caller != tag->server && !(known && known->key.kind == TENANT_UNLINKED);
    u32 linked = tag->is_direct ? NO_TENANT : linked_tenant(caller_socket);
    return linked != NO_TENANT ? linked : unless_void(tenant);
}

// The tenant of a Unix socket that a server has accepted, from the socket at its other end.
__attribute__((noinline)) u32 tenant_of_unix_client(struct task_tag *tag, u64 client)
{
    u64 cgroup = 0, node = 0, caller = 0, cookie = 0;
    READ_FIELD(cgroup, struct sock, client, sk_cgrp_data.cgroup);
    READ_FIELD(node, struct cgroup, cgroup, kn);
    READ_FIELD(caller, struct kernfs_node, node, id);
    READ_FIELD(cookie, struct sock_common, client, skc_cookie.counter);
    if (!tag || !caller)
        return NO_TENANT;
    u32 tenant = behind_caller(tag, tenant_of_local_caller(tag->server, caller), caller, cookie);
    if (tag->is_direct && !tag->is_postgresql)
        note_unheld(tenant, UNHELD_UNIX);
    return tenant;
}

// These programs run for every socket of the host, so this is all that other tasks pay for.
INLINE u64 cgroup_if_split(struct task_struct *task)
{
    return may_be_split(cgroup_of_task(task)->kn->id) ? owner_of_task(task) : OWNER_NONE;
}

// The same, and cheaper for most tasks while only PostgreSQL is split.
INLINE u64 cgroup_if_server(struct task_struct *task)
{
    return is_postgresql(task) || splits_clients() ? cgroup_if_split(task) : OWNER_NONE;
}

// The current task's tag, if it is a split server's. Says whether that is split by client.
INLINE struct task_tag *tag_of_server(struct task_struct *task, bool *by_client)
{
    u64 cgroup = cgroup_if_server(task);
    *by_client = is_split_by_client(cgroup);
    if (cgroup == OWNER_NONE || (!*by_client && !is_postgresql(task)))
        return NULL;
    return tag_of(task, cgroup, *by_client ? STORAGE_CREATE : 0);
}

INLINE struct socket_tag *tag_of_socket(struct sock *socket)
{
    return bpf_sk_storage_get(&socket_tenants, socket, NULL, STORAGE_CREATE);
}

INLINE u64 peer_of(struct sock *socket)
{
    u64 peer = 0;
    READ_FIELD(peer, struct unix_sock, address_of(socket), peer);
    return peer;
}

INLINE bool is_unix_stream(struct sock *socket)
{
    return FIELD_EXISTS(struct unix_sock, peer) && socket->__sk_common.skc_family == AF_UNIX &&
           socket->sk_type == SOCK_STREAM;
}

// A read that found nothing has no `bytes`, but still tells whom a thread has turned to.
INLINE int on_read(struct task_struct *task, struct task_tag *tag, bool by_client,
                   struct sock *socket, u32 bytes)
{
    // A backend has one client, whose socket needs no new tag for each request.
    u64 stamp = number_of(socket) + tag->tenant * HASH_FACTOR + coarse_time_of(task);
    if (!by_client && tag->read_stamp == stamp && !limited_tenant(tag->tenant))
        return 0;
    struct tcp_sock *tcp = bpf_skc_to_tcp_sock(socket);
    bool is_unix = !tcp && is_unix_stream(socket);
    enum access access = bytes ? READ_REQUEST : READ_NOTHING;
    if (tcp && is_accepted(tcp)) {
        struct socket_tag *connection = tag_of_socket(socket);
        if (!connection)
            return 0;
        connection->is_backend = tag->is_postgresql;
        if (by_client) {
            u32 tenant = behind_caller(tag, connection->tenant, connection->caller,
                                       connection->caller_socket);
            // The link may be made only while this thread waits for the next request.
            if (bytes || tag->is_direct) {
                connection->carried = tag->is_direct ? NO_TENANT : tenant;
                work_for(tag, tenant, access, bytes ? connection->arrived_at : 0);
                note_query(tag, socket, bytes, tcp->write_seq);
            }
            connection->arrived_at = 0;
        } else {
            connection->tenant = tag->tenant;
            tag->read_stamp = stamp;
        }
    } else if (by_client && is_unix && listener_of(address_of(socket))) {
        u32 tenant = tenant_of_unix_client(tag, peer_of(socket));
        if (bytes || tag->is_direct)
            work_for(tag, tenant, access, 0);
        note_query(tag, socket, bytes, 0);
    } else if (tcp && tag->is_session && !by_client) {
        struct socket_tag *connection = tag_of_socket(socket);
        if (connection)
            connection->tenant = tag->tenant;
    } else if (by_client && bytes && !tag->is_postgresql && (tcp || is_unix)) {
        work_for(tag, link_answered(bpf_get_cookie_of_sock(socket)), READ_REPLY, 0);
    }
    if (tag->is_postgresql && bytes) {
        renew_leader(task, tag);
        on_backend_read(task, tag, bytes);
    }
    return 0;
}

SEC("tp_btf/sock_recv_length")
int socket_read(const u64 *args)
{
    struct task_struct *task = bpf_get_current_task_btf();
    bool by_client;
    struct task_tag *tag = tag_of_server(task, &by_client);
    int result = (int)args[1];
    if (tag && tag->is_postgresql) {
        tag->awaits_client = result <= 0;
        if (tag->awaits_client)
            return 0;
    }
    return tag ? on_read(task, tag, by_client, (struct sock *)args[0], result > 0 ? result : 0) : 0;
}

SEC("tp_btf/sock_send_length")
int socket_written(const u64 *args)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct sock *socket = (struct sock *)args[0];
    u64 cgroup = cgroup_if_split(task);
    struct task_tag *tag = is_split_by_client(cgroup) ? tag_of(task, cgroup, STORAGE_CREATE) : NULL;
    // A backend has one connection, and what it reads says for whom.
    if (!tag || tag->is_postgresql)
        return 0;
    struct tcp_sock *tcp = bpf_skc_to_tcp_sock(socket);
    if (!tcp && !is_unix_stream(socket))
        return 0;

    u32 reader = take_last_read(tag), tenant = NO_TENANT;
    if (tcp && is_accepted(tcp)) {
        struct socket_tag *connection = tag_of_socket(socket);
        if (connection)
            tenant = unless_void(connection->carried ? connection->carried : connection->tenant);
    } else if (!tcp && listener_of(address_of(socket))) {
        tenant = tenant_of_unix_client(tag, peer_of(socket));
        // By now the hop may have read the reply, and so ended the link.
        if (!tag->is_direct && !tag->is_shared)
            tenant = tag->last_tenant;
    } else {
        tenant = link_written(bpf_get_cookie_of_sock(socket), reader);
    }
    return work_for(tag, tenant, WRITE_ANY, 0);
}

SEC("tp_btf/inet_sock_set_state")
int socket_connected(const u64 *args)
{
    struct task_struct *task = bpf_get_current_task_btf();
    u64 cgroup = (int)args[2] == TCP_SYN_SENT ? owner_of_task(task) : OWNER_NONE;
    struct task_tag *tag = tag_if_any(task, cgroup);
    if (tag && tag->follows_sockets)
        link_connected(bpf_get_cookie_of_sock((struct sock *)args[0]), take_last_read(tag));
    return 0;
}

INLINE void on_switch_out(struct task_struct *task, struct task_tag *tag)
{
    if (tag->is_session)
        on_backend_switch(task, tag);
    else if (tag->is_mysql)
        on_query_thread_switch(task, tag);
    if (!tag->follows_sockets || !is_asleep(task))
        return;
    tag->woke_at = 0;
    // A thread that has replied and sleeps is done with that tenant. One that serves only that
    // tenant may still pass its request on.
    if (tag->has_written)
        tag->tenant = NO_TENANT;
    if (tag->is_shared)
        tag->last_read = NO_TENANT;
}

INLINE void on_switch_in(struct task_struct *task)
{
    bool may_follow = splits_clients() && may_be_split(cgroup_of_task(task)->kn->id);
    struct task_tag *tag = may_follow ? bpf_task_storage_get(&task_tags, task, NULL, 0) : NULL;
    if (!tag || !tag->follows_sockets)
        return;
    tag->counted_at = bpf_ktime_get_ns();
    if (!tag->woke_at)
        tag->woke_at = tag->counted_at;
}

SEC("tp_btf/sched_switch")
int server_switched(const u64 *args)
{
    struct task_struct *task = (struct task_struct *)args[1];
    on_switch_in((struct task_struct *)args[2]);
    struct task_tag *tag = tag_if_any(task, cgroup_if_server(task));
    if (tag)
        on_switch_out(task, tag);
    return 0;
}

// Before Linux 6.3, these two stand in for socket_read, and nothing shows writes.

SEC("tp_btf/tcp_rcv_space_adjust")
int tcp_data_read(const u64 *args)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct sock *socket = (struct sock *)args[0];
    bool by_client;
    struct task_tag *tag = tag_of_server(task, &by_client);
    struct tcp_sock *tcp = tag ? bpf_skc_to_tcp_sock(socket) : NULL;
    if (!tag || !tcp)
        return 0;
    // This is the length only for a thread with one connection, and only a backend needs it.
    u32 bytes = tcp->copied_seq - tag->read_to;
    tag->read_to = tcp->copied_seq;
    return on_read(task, tag, by_client, socket, bytes ? bytes : 1);
}

SEC("tp_btf/consume_skb")
int unix_data_read(const u64 *args)
{
    struct sk_buff *message = (struct sk_buff *)args[0];
    struct sock *sender = message->sk;
    if (!sender || !is_unix_stream(sender) || !listener_of(peer_of(sender)))
        return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    bool by_client;
    struct task_tag *tag = tag_of_server(task, &by_client);
    if (tag && by_client)
        work_for(tag, tenant_of_unix_client(tag, address_of(sender)), READ_REQUEST, 0);
    if (tag && tag->is_postgresql) {
        renew_leader(task, tag);
        on_backend_read(task, tag, message->len);
    }
    return 0;
}

// A stopped backend must not keep a shutdown, a cancel or another backend's barrier waiting.
SEC("tp_btf/signal_generate")
int backend_signalled(const u64 *args)
{
    struct task_struct *task = (struct task_struct *)args[2];
    int signal = (int)args[0];
    bool is_ending = signal == SIGINT || signal == SIGTERM || signal == SIGQUIT;
    if ((!is_ending && signal != SIGUSR1) || !is_postgresql(task))
        return 0;
    struct task_tag *tag = bpf_task_storage_get(&task_tags, task, NULL, 0);
    if (tag && (task->__state & TASK_STOPPED))
        announce_pause(task, tag, is_ending ? PAUSED_IS_ENDING : PAUSED_GOT_NOTICE);
    return 0;
}
