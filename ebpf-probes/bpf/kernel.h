// The kernel structures that the probes read, cut down to the fields they use. The loader finds
// each field's real offset in the running kernel's BTF, so order and omissions do not matter.
#pragma once
#include "bpf.h"

// Macros in the kernel, and so absent from BTF.
enum {
    PF_EXITING = 0x4,
    PF_WQ_WORKER = 0x20,
    PF_FORKNOEXEC = 0x40,
    PF_MEMALLOC_NOIO = 0x80000,
    PF_LOCAL_THROTTLE = 0x100000,
    PF_KTHREAD = 0x200000,
};
enum { S_ISUID = 04000, S_IFMT = 0170000, S_IFBLK = 0060000, S_IFREG = 0100000 };
enum {
    TASK_RUNNING = 0,
    TASK_INTERRUPTIBLE = 1,
    TASK_UNINTERRUPTIBLE = 2,
    TASK_STOPPED = 4,
    TASK_TRACED = 8,
    TASK_NOLOAD = 0x400,
};
enum { JOBCTL_TRAP_FREEZE = 1 << 23 };
enum { SIGINT = 2, SIGQUIT = 3, SIGUSR1 = 10, SIGTERM = 15, SIGSTOP = 19 };
enum { AF_UNIX = 1, TCP_ESTABLISHED = 1, TCP_SYN_SENT = 2, TCP_LISTEN = 10, SOCK_STREAM = 1 };
enum { SCHED_FIFO = 1, SCHED_RR = 2, SCHED_DEADLINE = 6 };
enum { SIGNAL_GROUP_EXIT = 4, EXIT_SIGNAL_MASK = 0x7f, FS_REQUIRES_DEV = 1 };
enum { REQ_OP_MASK = 0xff, REQ_OP_WRITE = 1 };
enum { IOMAP_WRITE = 1 << 0, IOMAP_DIRECT = 1 << 4, IOMAP_DAX = 1 << 8 };

// Use these through ENUM_VALUE only.
enum req_flag_bits { __REQ_SYNC, __REQ_META, __REQ_IDLE, __REQ_PREFLUSH };
enum pageflags { PG_dirty, PG_head, PG_locked, PG_writeback };
enum bh_state_bits { BH_Dirty };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct list_head {
    struct list_head *next, *prev;
};

struct wait_queue_entry {
    void *private;
    struct list_head entry;
};

struct wait_page_queue {
    struct folio *folio;
    int bit_nr;
    struct wait_queue_entry wait;
};

struct file {
    struct inode *f_inode;
};

struct mm_struct {
    struct file *exe_file;
    unsigned long start_code, arg_start, env_end;
};

struct signal_struct {
    int group_exit_code;
    struct core_state *core_state;
    unsigned int flags;
    struct mm_struct *oom_mm;
};

typedef struct {
    u32 val;
} kuid_t;

struct cred {
    kuid_t uid, euid;
};

struct file_system_type {
    int fs_flags;
};

struct rb_root {
    struct rb_node *rb_node;
};

struct kernfs_elem_dir {
    struct rb_root children;
};

struct kernfs_node {
    const char *name;
    struct kernfs_elem_dir dir;
    u64 id;
};

struct kobject {
    struct kernfs_node *sd;
};

struct cgroup_root {
    int hierarchy_id;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    int level;
    struct kernfs_node *kn;
    struct cgroup_root *root;
    struct cgroup *dom_cgrp;
};

struct css_set {
    struct cgroup *dfl_cgrp;
};

struct sched_info {
    u64 run_delay;
};

struct sched_entity {
    u64 exec_start;
    u64 sum_exec_runtime;
};

struct cfs_bandwidth {
    int nr_throttled;
};

struct task_group {
    struct task_group *parent;
    struct cfs_bandwidth cfs_bandwidth;
};

struct cpumask {
    unsigned long bits[1];
};

struct upid {
    int nr;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

struct thread_info {
    u32 cpu;
};

struct task_struct {
    struct thread_info thread_info;
    unsigned int flags;
    int pid;
    int tgid;
    struct pid *thread_pid;
    struct sched_entity se;
    struct task_group *sched_task_group;
    struct cpumask cpus_mask;
    u64 start_time;
    struct sched_info sched_info;
    struct css_set *cgroups;
    unsigned int __state, policy;
    int exit_state;
    unsigned long jobctl;
    struct task_struct *group_leader;
    unsigned long nvcsw;
    char comm[16];
    struct signal_struct *signal;
    const struct cred *real_cred;
    struct mm_struct *mm;
};

struct gendisk {
    struct block_device *part0;
};

struct block_device {
    u32 bd_dev;
    struct gendisk *bd_disk;
    struct kobject *bd_holder_dir;
};

struct super_block {
    struct file_system_type *s_type;
    struct block_device *s_bdev;
};

struct inode {
    u16 i_mode;
    u8 i_blkbits;
    unsigned int i_nlink;
    long long i_size;
    struct super_block *i_sb;
    struct address_space *i_mapping;
};

struct xarray {
    void *xa_head;
};

struct xa_node {
    u8 shift;
    void *slots[1];
};

struct address_space {
    struct inode *host;
    struct xarray i_pages;
};

struct page {
    struct address_space *mapping;
};

struct folio {
    struct address_space *mapping;
    unsigned long index;
    void *private;
    unsigned long _flags_1;
    u8 _folio_order;
};

struct buffer_head {
    unsigned long b_state;
    struct page *b_page;
    struct folio *b_folio;
    unsigned long b_size;
};

struct iomap {
    u64 length;
};

struct iomap_iter {
    struct inode *inode;
    long long pos;
    u64 len;
    unsigned int flags;
    struct iomap iomap;
};

struct iomap_folio_state {
    unsigned long state[1];
};

struct blkcg {
    struct cgroup_subsys_state css;
};

struct blkcg_gq {
    struct blkcg *blkcg;
};

struct bio_vec {
    struct page *bv_page;
};

struct bvec_iter {
    unsigned int bi_size;
};

struct bio {
    struct bio *bi_next;
    struct block_device *bi_bdev;
    unsigned int bi_opf;
    struct bvec_iter bi_iter;
    struct blkcg_gq *bi_blkg;
    struct bio_vec *bi_io_vec;
};

struct request {
    struct bio *bio;
};

struct ns_common {
    unsigned int inum;
};

struct net {
    struct ns_common ns;
    u64 net_cookie;
};

typedef struct {
    struct net *net;
} possible_net_t;

struct net_device {
    possible_net_t nd_net;
};

struct sk_buff {
    unsigned int len;
    struct net_device *dev;
    struct sock *sk;
};

typedef struct {
    long long counter;
} atomic64_t;

struct sock_common {
    atomic64_t skc_cookie;
    possible_net_t skc_net;
    u16 skc_family;
    u8 skc_state;
};

struct sock_cgroup_data {
    struct cgroup *cgroup;
};

struct sock {
    struct sock_common __sk_common;
    u16 sk_type;
    u32 sk_max_ack_backlog;
    struct sock_cgroup_data sk_cgrp_data;
};

typedef struct refcount_struct {
    int unused;
} refcount_t;

struct unix_address {
    refcount_t refcnt;
};

struct unix_sock {
    struct unix_address *addr;
    struct sock *peer;
};

struct inet_sock {
    struct sock sk;
};

struct inet_connection_sock {
    struct inet_sock icsk_inet;
};

struct minmax_sample {
    u32 v;
};

struct minmax {
    struct minmax_sample s[1];
};

struct tcp_sock {
    struct inet_connection_sock inet_conn;
    u64 bytes_received;
    u64 bytes_acked;
    u32 rcv_nxt;
    u32 copied_seq;
    u32 snd_una;
    u32 snd_nxt;
    u32 mss_cache;
    u32 srtt_us; // in eighths
    struct minmax rtt_min;
    u32 write_seq;
};

#pragma clang attribute pop

// Changes every 17 ms. It reads the scheduler's clock as of the task's last update, with no call.
INLINE u64 coarse_time_of(struct task_struct *task)
{
    enum { CLOCK_SHIFT = 24 };
    return task->se.exec_start >> CLOCK_SHIFT;
}
