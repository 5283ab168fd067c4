// Finds a PostgreSQL process's tenant in its title, which the server sets under TLS and on Unix
// sockets too:
//
//     postgres: [CLUSTER: ]ROLE DATABASE HOST(PORT) STATE
//     postgres: [CLUSTER: ]parallel worker for PID LEADER
//     postgres: [CLUSTER: ]checkpointer
//
// A client chooses the role and the database before it has authenticated, and they may look like
// any other part. So the host is the last word that looks like one, and the state must be one that
// comes after authentication.
#pragma once
#include "counter_map.h"
#include "task_tag.h"

enum { MAX_TITLE_BYTES = 512, TITLE_PREFIX_BYTES = 10, MAX_LEADERS = 4096 };

// With update_process_title off there is no state. No start-up takes this much CPU time.
#define PAST_STARTUP_NS 50000000ULL
// A title that was read twice, with this much CPU time in between, was not half written.
#define TITLE_WRITE_NS 100000ULL
// A tenant that found the table full tries again after this much.
#define TITLE_RETRY_NS 10000000ULL
#define RENEW_LEADER_NS 1000000000ULL

// Set by the loader, so that nobody can choose a name with another's hash.
const volatile u64 title_seed = 0;

// The scan keeps its state here, where the verifier does not follow each value.
struct title_scan {
    u64 hash;             // of all bytes so far
    u64 hash_before_word; // without the space before the current word
    u64 session_hash;
    u64 process_hash;
    u32 word_at;
    u32 number; // the current word, if it is all digits
    u32 session_end;
    u32 state_at;
    u32 process_at;
    u32 process_end;
    u32 has_cluster;
    u32 padding;
    u8 text[MAX_TITLE_BYTES + sizeof(struct tenant_title)];
};

// Only the scheduler's hook scans, and interrupts are off there.
MAP(title_scans, MAP_PERCPU_ARRAY, u32, struct title_scan, 1, 0);

struct leader_key {
    u64 server;
    u64 process; // in the server's PID namespace
};

// The tenant of each backend, for its parallel workers.
MAP(leaders, MAP_LRU_HASH, struct leader_key, u32, MAX_LEADERS, 0);

INLINE bool is_postgresql(struct task_struct *task)
{
    const u64 *name = (const u64 *)task->comm;
    return (name[0] == word_of("postgres") && (u8)name[1] == 0) ||
           (name[0] == word_of("postmast") && (u16)name[1] == word_of("er\0\0\0\0\0"));
}

INLINE void note_leader(struct task_struct *task, u64 server, u32 tenant)
{
    struct leader_key key = {server, own_id(task)};
    bpf_map_update_elem(&leaders, &key, &tenant, UPDATE_ANY);
}

// The table has no other way to learn which backends are still there.
INLINE void renew_leader(struct task_struct *task, struct task_tag *tag)
{
    u64 now = bpf_ktime_get_ns();
    if (tag->state_offset && now > tag->leader_noted_at + RENEW_LEADER_NS) {
        tag->leader_noted_at = now;
        note_leader(task, tag->server, tag->tenant);
    }
}

INLINE struct title_scan *title_scan(void)
{
    u32 only = 0;
    return bpf_map_lookup_elem(&title_scans, &only);
}

INLINE u8 byte_at(const struct title_scan *scan, u32 at)
{
    return scan->text[at % MAX_TITLE_BYTES];
}

INLINE void end_word(struct title_scan *scan, u32 at)
{
    u8 last = byte_at(scan, at - 1), before = byte_at(scan, at - 2);
    bool is_host =
        (last == ')' && before >= '0' && before <= '9') || (last == ']' && before == 'l');
    if (is_host && scan->word_at > TITLE_PREFIX_BYTES) {
        scan->session_end = scan->word_at - 1;
        scan->session_hash = scan->hash_before_word;
        scan->state_at = at + 1;
    }
    if (last == ':' && !scan->has_cluster) {
        scan->has_cluster = true;
        scan->process_end = 0;
    } else if (!scan->process_end) {
        scan->process_at = scan->word_at;
        scan->process_end = at;
        scan->process_hash = scan->hash;
    }
}

static long scan_byte(u32 index, void *unused __attribute__((unused)))
{
    struct title_scan *scan = title_scan();
    if (!scan)
        return 1;
    u32 at = index + TITLE_PREFIX_BYTES;
    u8 byte = byte_at(scan, at);
    if (byte == ' ' || byte == 0) {
        if (at == scan->word_at) {
            scan->word_at++;
            return byte == 0;
        }
        end_word(scan, at);
        scan->hash_before_word = scan->hash;
        scan->word_at = at + 1;
    } else {
        scan->number = (at == scan->word_at ? 0 : scan->number * 10) + byte - '0';
    }
    u64 mixed = (scan->hash ^ byte) * HASH_FACTOR;
    scan->hash = mixed ^ mixed >> 32;
    return byte == 0;
}

// Reads the current task's title. Says whether it is whole, and one of PostgreSQL's.
// Not static, like the one below: the verifier then checks it once.
__attribute__((noinline)) int scan_title(void)
{
    struct mm_struct *memory = bpf_get_current_task_btf()->mm;
    struct title_scan *scan = title_scan();
    u64 start = memory->arg_start;
    long size = scan ? bpf_probe_read_user_str(scan->text, MAX_TITLE_BYTES, (void *)start) : 0;
    if (size <= TITLE_PREFIX_BYTES || size >= MAX_TITLE_BYTES ||
        start + size + 1 >= memory->env_end || *(u64 *)scan->text != word_of("postgres") ||
        scan->text[8] != ':')
        return false;
    // The state of a title that has none is read here.
    scan->text[size] = 0;
    scan->hash = title_seed;
    scan->word_at = TITLE_PREFIX_BYTES;
    scan->session_end = scan->process_end = scan->has_cluster = 0;
    bpf_loop(MAX_TITLE_BYTES - TITLE_PREFIX_BYTES, scan_byte, NULL, 0);
    return true;
}

// Before that the state is "initializing", "authentication" or "startup".
INLINE bool is_authenticated(const struct title_scan *scan, struct task_struct *task)
{
    u8 first = byte_at(scan, scan->state_at), second = byte_at(scan, scan->state_at + 1);
    u8 third = byte_at(scan, scan->state_at + 2);
    if (first == 0)
        return task->se.sum_exec_runtime > PAST_STARTUP_NS;
    bool is_command = first == '<' || (first >= 'A' && first <= 'Z');
    bool is_idle = first == 'i' && second == 'd';
    bool is_replicating = first == 's' && (second == 'e' || third == 'r');
    return is_command || is_idle || is_replicating;
}

// The tenant whose title is the text from `start` to `end`.
INLINE u32 tenant_titled(struct title_scan *scan, struct tenant_key *key, u32 start, u32 end)
{
    scan->text[end % MAX_TITLE_BYTES] = 0;
    return tenant_of(key, (struct tenant_title *)&scan->text[start % MAX_TITLE_BYTES]);
}

// Tags the current task, if its title tells by now what it is.
__attribute__((noinline)) int identify(u64 server)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct task_tag *tag = tag_of(task, server, 0);
    struct title_scan *scan = title_scan();
    u32 split = split_of(server);
    if (tag && split == SPLIT_OFF) {
        tag->is_identified = true;
        tag->is_session = false;
        tag->tenant = NO_TENANT;
    }
    if (!tag || !scan || split == SPLIT_OFF || !scan_title())
        return 0;
    u64 runtime = task->se.sum_exec_runtime;
    u32 word = scan->process_at;
    bool is_worker = byte_at(scan, word) == 'p' && byte_at(scan, word + 2) == 'r' &&
                     byte_at(scan, word + 8) == ' ' && byte_at(scan, word + 9) == 'w';

    if (scan->session_end) {
        if (!is_authenticated(scan, task))
            return 0;
        tag->state_offset = scan->state_at;
        tag->is_session = true;
        if (split == SPLIT_BY_TITLE) {
            struct tenant_key key = {server, TENANT_SESSION, {scan->session_hash}};
            tag->tenant = tenant_titled(scan, &key, TITLE_PREFIX_BYTES, scan->session_end);
            tag->is_direct = true;
            tag->follows_sockets = false;
            note_leader(task, server, tag->tenant);
        }
    } else if (scan->process_hash != tag->title_hash) {
        tag->title_hash = scan->process_hash;
        tag->title_read_at = runtime;
        return 0;
    } else if (runtime < tag->title_read_at + TITLE_WRITE_NS) {
        return 0;
    } else if (is_worker) {
        struct leader_key key = {server, scan->number};
        u32 *leader = bpf_map_lookup_elem(&leaders, &key);
        if (!leader)
            return 0;
        tag->tenant = *leader;
        tag->is_session = tag->is_direct = true;
    } else {
        struct tenant_key key = {server, TENANT_PROCESS, {scan->process_hash}};
        tag->tenant = tenant_titled(scan, &key, word, scan->process_end);
    }
    tag->title_read_at = runtime;
    tag->is_identified = true;
    return 0;
}

INLINE bool needs_identifying(const struct task_tag *tag, struct task_struct *task)
{
    if (!tag->is_identified)
        return true;
    if (tag->tenant == OTHER_TENANTS)
        return task->se.sum_exec_runtime > tag->title_read_at + TITLE_RETRY_NS;
    return tag->tenant != NO_TENANT && !tenant_at(tag->tenant);
}
