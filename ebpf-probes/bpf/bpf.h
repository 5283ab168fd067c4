// The part of the BPF interface that the probes use, declared here so that clang is all that a
// build needs. The numbers are the kernel's stable ABI (linux/bpf.h).
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long s64;
typedef _Bool bool;
#define true 1
#define false 0
#define NULL ((void *)0)

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline, unused))

// The kernel lets only GPL-compatible programs read its structures.
char LICENSE[] SEC("license") = "Dual MIT/GPL";

// A map is described to the loader by the types of a struct's members.
#define MAP_NUMBER(name, number) int(*(name))[number]
#define MAP(name, kind, key_type, value_type, entries, flags)                                      \
    struct {                                                                                       \
        MAP_NUMBER(type, kind);                                                                    \
        MAP_NUMBER(max_entries, entries);                                                          \
        MAP_NUMBER(map_flags, flags);                                                              \
        typeof(key_type) *key;                                                                     \
        typeof(value_type) *value;                                                                 \
    }(name)SEC(".maps")

enum {
    MAP_HASH = 1,
    MAP_ARRAY = 2,
    MAP_PERCPU_ARRAY = 6,
    MAP_LRU_HASH = 9,
    MAP_LPM_TRIE = 11,
    MAP_HASH_OF_MAPS = 13,
    MAP_QUEUE = 22,
    MAP_SK_STORAGE = 24,
    MAP_RINGBUF = 27,
    MAP_TASK_STORAGE = 29,
};

enum { MAP_NO_PREALLOC = 1 << 0, MAP_CLONE = 1 << 9, MAP_MMAPABLE = 1 << 10 };
enum { UPDATE_ANY = 0, UPDATE_IF_ABSENT = 1 };
enum { STORAGE_CREATE = 1 };
enum { RINGBUF_UNREAD_BYTES = 0 };

// Program contexts. These are stable, and must not be marked relocatable.
struct bpf_sock {
    u32 bound_dev_if, family, type, protocol;
};

struct __sk_buff {
    u32 len, pkt_type, mark, queue_mapping, protocol;
    u32 vlan[3], priority, ingress_ifindex, ifindex;
    u32 unused[8], data, data_end, also_unused[21];
    struct bpf_sock *sk;
};
_Static_assert(__builtin_offsetof(struct __sk_buff, sk) == 168, "as in linux/bpf.h");

struct seq_file;
struct sock;
struct task_struct;
struct tcp_sock;

#define HELPER(number, result, name, ...)                                                          \
    static result (*const name)(__VA_ARGS__) __attribute__((unused)) = (void *)(number)

HELPER(1, void *, bpf_map_lookup_elem, void *map, const void *key);
HELPER(2, long, bpf_map_update_elem, void *map, const void *key, const void *value, u64 flags);
HELPER(3, long, bpf_map_delete_elem, void *map, const void *key);
HELPER(5, u64, bpf_ktime_get_ns, void);
HELPER(7, u32, bpf_get_prandom_u32, void);
HELPER(8, u32, bpf_get_smp_processor_id, void);
HELPER(26, long, bpf_skb_load_bytes, struct __sk_buff *skb, u32 offset, void *to, u32 length);
HELPER(46, u64, bpf_get_socket_cookie, struct __sk_buff *skb);
HELPER(46, u64, bpf_get_cookie_of_sock, struct sock *socket);
HELPER(79, u64, bpf_skb_cgroup_id, struct __sk_buff *skb);
HELPER(83, u64, bpf_skb_ancestor_cgroup_id, struct __sk_buff *skb, int level);
HELPER(88, long, bpf_map_pop_elem, void *map, void *value);
HELPER(95, struct bpf_sock *, bpf_sk_fullsock, struct bpf_sock *sk);
HELPER(107, void *, bpf_sk_storage_get, void *map, void *sk, void *value, u64 flags);
HELPER(109, long, bpf_send_signal, u32 signal);
HELPER(112, long, bpf_probe_read_user, void *to, u32 length, const void *from);
HELPER(113, long, bpf_probe_read_kernel, void *to, u32 length, const void *from);
HELPER(114, long, bpf_probe_read_user_str, void *to, u32 length, const void *from);
HELPER(115, long, bpf_probe_read_kernel_str, void *to, u32 length, const void *from);
HELPER(118, u64, bpf_jiffies64, void);
HELPER(127, long, bpf_seq_write, struct seq_file *file, const void *data, u32 length);
HELPER(130, long, bpf_ringbuf_output, void *ring, const void *record, u64 length, u64 flags);
HELPER(131, void *, bpf_ringbuf_reserve, void *ring, u64 length, u64 flags);
HELPER(132, void, bpf_ringbuf_submit, void *record, u64 flags);
HELPER(134, u64, bpf_ringbuf_query, void *ring, u64 what);
HELPER(137, struct tcp_sock *, bpf_skc_to_tcp_sock, void *sk);
HELPER(156, void *, bpf_task_storage_get, void *map, struct task_struct *task, void *value,
       u64 flags);
HELPER(158, struct task_struct *, bpf_get_current_task_btf, void);
HELPER(160, u64, bpf_ktime_get_coarse_ns, void);
HELPER(175, void *, bpf_task_pt_regs, struct task_struct *task);
HELPER(181, long, bpf_loop, u32 times, void *step, void *context, u64 flags);

// Questions that the loader answers from the running kernel's BTF.
#define FIELD_OFFSET(type, field) __builtin_preserve_field_info(((type *)0)->field, 0)
#define FIELD_EXISTS(type, field) __builtin_preserve_field_info(((type *)0)->field, 2)
#define TYPE_SIZE(type) __builtin_preserve_type_info(*(type *)0, 1)
// NOLINTNEXTLINE(bugprone-macro-parentheses): clang wants exactly this form
#define ENUM_VALUE(type, name) __builtin_preserve_enum_value(*(typeof(type) *)name, 1)

#define ATOMIC_ADD(place, amount) ((void)__sync_fetch_and_add(&(place), amount))

// A kernel pointer as a plain number, which the verifier allows any arithmetic on.
INLINE u64 address_of(const void *pointer)
{
    u64 address = 0;
    bpf_probe_read_kernel(&address, sizeof(address), &pointer);
    return address;
}

// Tells objects apart. The verifier takes the distance between two pointers for a plain number,
// which spares the call in address_of().
INLINE u64 number_of(const void *pointer)
{
    static const char origin;
    u64 number = (u64)pointer;
    asm("%0 -= %1" : "+r"(number) : "r"(&origin));
    return number;
}

// Eight bytes of text as a number. The compiler makes a constant of it.
INLINE u64 word_of(const char *text)
{
    u64 word = 0;
    // NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.*): BPF has no checked variant
    __builtin_memcpy(&word, text, sizeof(word));
    return word;
}

// Copies a field from a kernel address whose type the verifier does not know.
#define READ_FIELD(to, type, address, field)                                                       \
    bpf_probe_read_kernel(&(to), sizeof(to), (void *)((address) + FIELD_OFFSET(type, field)))
