//! The rules that feed a queue. The names are those of linux/netfilter/nf_tables.h.
//!
//! IPv4 and IPv6 each have a table, since the kernel does not load a match's module for an `inet`
//! one. In `nft`'s terms:
//!
//! ```text
//! table ip tenantry-NUMBER {
//!     flags owner
//!     chain in {
//!         hook input
//!         meta l4proto udp bpf must_drop_in drop
//!         bpf must_wait_in queue NUMBER bypass
//!     }
//!     chain out {
//!         hook postrouting
//!         bpf must_wait_out queue NUMBER bypass
//!     }
//! }
//! ```

use std::os::fd::{AsFd, AsRawFd};

use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_EXCL};
use tenantry_probes::Matches;

use super::netlink::Attribute::{self, Bytes, Nested};
use super::netlink::Message;
use super::nfqueue::{NF_DROP, NF_INET_LOCAL_IN, NF_INET_POST_ROUTING};

const NFNL_MSG_BATCH_BEGIN: u16 = 0x10;
const NFNL_MSG_BATCH_END: u16 = 0x11;
const NFNL_SUBSYS_NFTABLES: u16 = 0xa;
const NFT_MSG_NEWTABLE: u16 = 0xa00;
const NFT_MSG_DELTABLE: u16 = 0xa02;
const NFT_MSG_NEWCHAIN: u16 = 0xa03;
const NFT_MSG_NEWRULE: u16 = 0xa06;
const NFPROTO_IPV4: u8 = 2;
const NFPROTO_IPV6: u8 = 10;

/// Chains and rules name their table by the same attribute.
const NFTA_TABLE_NAME: u16 = 1;
const NFTA_TABLE_FLAGS: u16 = 2;
/// Only our socket can change the table. `nft flush ruleset` spares it.
const NFT_TABLE_F_OWNER: u32 = 2;
const NFTA_CHAIN_NAME: u16 = 3;
const NFTA_CHAIN_HOOK: u16 = 4;
const NFTA_HOOK_HOOKNUM: u16 = 1;
const NFTA_HOOK_PRIORITY: u16 = 2;
const NFTA_RULE_CHAIN: u16 = 2;
const NFTA_RULE_EXPRESSIONS: u16 = 4;
const NFTA_RULE_USERDATA: u16 = 7;
const UDATA_RULE_COMMENT: u8 = 0;
const NFTA_LIST_ELEM: u16 = 1;
const NFTA_EXPR_NAME: u16 = 1;
const NFTA_EXPR_DATA: u16 = 2;
const NFTA_IMMEDIATE_DREG: u16 = 1;
const NFTA_IMMEDIATE_DATA: u16 = 2;
const NFT_REG_VERDICT: u32 = 0;
const NFT_REG_1: u32 = 1;
const NFTA_META_DREG: u16 = 1;
const NFTA_META_KEY: u16 = 2;
const NFT_META_L4PROTO: u32 = 16;
const IPPROTO_UDP: u8 = 17;
const NFTA_CMP_SREG: u16 = 1;
const NFTA_CMP_OP: u16 = 2;
const NFTA_CMP_DATA: u16 = 3;
const NFT_CMP_EQ: u32 = 0;
const NFTA_DATA_VALUE: u16 = 1;
const NFTA_DATA_VERDICT: u16 = 2;
const NFTA_VERDICT_CODE: u16 = 1;
/// A target has the same three.
const NFTA_MATCH_NAME: u16 = 1;
const NFTA_MATCH_REV: u16 = 2;
const NFTA_MATCH_INFO: u16 = 3;

const XT_BPF_MODE_FD_ELF: u16 = 2;
const XT_BPF_INFO_V1_BYTES: usize = 528;
const NFQ_FLAG_BYPASS: u16 = 1;

/// After every firewall and all address translation, so that a packet looks as it does to the
/// probe at its socket, and none that a firewall drops has waited.
const PRIORITY: u32 = i32::MAX as u32 - 1;

pub fn create(queue: u16, matches: &Matches) -> Vec<Message> {
    let tables = Table::both(queue).map(|table| table.create(matches, true));
    transaction(tables.into_iter().flatten())
}

/// The kernel checks a transaction that lacks its end, and then rolls it back. The chains have no
/// hooks, since removing one drops the packets in everybody's queues.
pub fn dry_run(queue: u16, matches: &Matches) -> Vec<Message> {
    let tables = Table::both(queue).map(|table| table.create(matches, false));
    let mut messages = transaction(tables.into_iter().flatten());
    messages.pop();
    messages
}

pub fn delete(queue: u16) -> Vec<Message> {
    transaction(Table::both(queue).map(|table| table.message(NFT_MSG_DELTABLE, 0, [])))
}

fn transaction(changes: impl IntoIterator<Item = Message>) -> Vec<Message> {
    let mark = |kind| [Message { kind, resource: NFNL_SUBSYS_NFTABLES, ..Message::default() }];
    mark(NFNL_MSG_BATCH_BEGIN).into_iter().chain(changes).chain(mark(NFNL_MSG_BATCH_END)).collect()
}

struct Table {
    family: u8,
    queue: u16,
}

impl Table {
    fn both(queue: u16) -> [Self; 2] {
        [NFPROTO_IPV4, NFPROTO_IPV6].map(|family| Self { family, queue })
    }

    fn create(&self, matches: &Matches, has_hooks: bool) -> [Message; 6] {
        const QUEUES: &str = "queues what is over a workflow's limit";
        let owned = Attribute::number(NFTA_TABLE_FLAGS, NFT_TABLE_F_OWNER);
        let [load_protocol, is_udp] = protocol_is(IPPROTO_UDP);
        let drop_floods = [load_protocol, is_udp, bpf(&matches.must_drop_in), discard()];
        [
            self.message(NFT_MSG_NEWTABLE, NLM_F_CREATE | NLM_F_EXCL, [owned]),
            self.chain("in", has_hooks.then_some(NF_INET_LOCAL_IN)),
            self.rule("in", "only a flooded socket of a limited workflow", drop_floods.into()),
            self.rule("in", QUEUES, vec![bpf(&matches.must_wait_in), enqueue(self.queue)]),
            self.chain("out", has_hooks.then_some(NF_INET_POST_ROUTING)),
            self.rule("out", QUEUES, vec![bpf(&matches.must_wait_out), enqueue(self.queue)]),
        ]
    }

    fn chain(&self, name: &str, hook: Option<u8>) -> Message {
        let hook = hook.map(|hook| {
            let number = Attribute::number(NFTA_HOOK_HOOKNUM, hook.into());
            Nested(NFTA_CHAIN_HOOK, vec![number, Attribute::number(NFTA_HOOK_PRIORITY, PRIORITY)])
        });
        let attributes = [Attribute::text(NFTA_CHAIN_NAME, name)].into_iter().chain(hook);
        self.message(NFT_MSG_NEWCHAIN, NLM_F_CREATE, attributes)
    }

    /// The comment is for those whose `nft` cannot show an xtables match.
    fn rule(&self, chain: &str, comment: &str, expressions: Vec<Attribute>) -> Message {
        let comment = [&[UDATA_RULE_COMMENT, comment.len() as u8 + 1], comment.as_bytes(), &[0]];
        let attributes = [
            Attribute::text(NFTA_RULE_CHAIN, chain),
            Nested(NFTA_RULE_EXPRESSIONS, expressions),
            Bytes(NFTA_RULE_USERDATA, comment.concat()),
        ];
        self.message(NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND, attributes)
    }

    fn message(&self, kind: u16, flags: u16, rest: impl IntoIterator<Item = Attribute>) -> Message {
        let name = Attribute::text(NFTA_TABLE_NAME, &format!("tenantry-{}", self.queue));
        let attributes = [name].into_iter().chain(rest).collect();
        Message { kind, flags, family: self.family, resource: 0, attributes }
    }
}

fn protocol_is(protocol: u8) -> [Attribute; 2] {
    let load = vec![
        Attribute::number(NFTA_META_DREG, NFT_REG_1),
        Attribute::number(NFTA_META_KEY, NFT_META_L4PROTO),
    ];
    let compare = vec![
        Attribute::number(NFTA_CMP_SREG, NFT_REG_1),
        Attribute::number(NFTA_CMP_OP, NFT_CMP_EQ),
        Nested(NFTA_CMP_DATA, vec![Bytes(NFTA_DATA_VALUE, vec![protocol])]),
    ];
    [expression("meta", load), expression("cmp", compare)]
}

fn bpf(program: &impl AsFd) -> Attribute {
    let mut info = vec![0; XT_BPF_INFO_V1_BYTES];
    info[..2].copy_from_slice(&XT_BPF_MODE_FD_ELF.to_ne_bytes());
    info[4..8].copy_from_slice(&program.as_fd().as_raw_fd().to_ne_bytes());
    xtables("match", "bpf", 1, info)
}

/// The target of xtables, which more kernels have than nftables' own `queue`.
fn enqueue(queue: u16) -> Attribute {
    let (queues, padding) = (1, 0);
    let info = [queue, queues, NFQ_FLAG_BYPASS, padding].map(u16::to_ne_bytes).concat();
    xtables("target", "NFQUEUE", 3, info)
}

fn discard() -> Attribute {
    let verdict = Nested(NFTA_DATA_VERDICT, vec![Attribute::number(NFTA_VERDICT_CODE, NF_DROP)]);
    let register = Attribute::number(NFTA_IMMEDIATE_DREG, NFT_REG_VERDICT);
    expression("immediate", vec![register, Nested(NFTA_IMMEDIATE_DATA, vec![verdict])])
}

fn xtables(kind: &str, name: &str, revision: u32, info: Vec<u8>) -> Attribute {
    let data = vec![
        Attribute::text(NFTA_MATCH_NAME, name),
        Attribute::number(NFTA_MATCH_REV, revision),
        Bytes(NFTA_MATCH_INFO, info),
    ];
    expression(kind, data)
}

fn expression(kind: &str, data: Vec<Attribute>) -> Attribute {
    Nested(
        NFTA_LIST_ELEM,
        vec![Attribute::text(NFTA_EXPR_NAME, kind), Nested(NFTA_EXPR_DATA, data)],
    )
}
