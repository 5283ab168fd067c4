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

use libc::*;
use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_EXCL};
use tenantry_probes::Matches;

use super::netlink::Attribute::{self, Bytes, Nested};
use super::netlink::Message;

/// Chains and rules name their table by the same attribute.
const NFTA_TABLE_NAME: i32 = 1;
const NFTA_TABLE_FLAGS: i32 = 2;
/// Only our socket can change the table. `nft flush ruleset` spares it.
const NFT_TABLE_F_OWNER: i32 = 2;
const NFTA_CHAIN_NAME: i32 = 3;
const NFTA_CHAIN_HOOK: i32 = 4;
const NFTA_HOOK_HOOKNUM: i32 = 1;
const NFTA_HOOK_PRIORITY: i32 = 2;
const NFTA_RULE_CHAIN: i32 = 2;
const NFTA_RULE_EXPRESSIONS: i32 = 4;
const NFTA_RULE_USERDATA: i32 = 7;
const UDATA_RULE_COMMENT: u8 = 0;
const NFTA_LIST_ELEM: i32 = 1;
const NFTA_EXPR_NAME: i32 = 1;
const NFTA_EXPR_DATA: i32 = 2;
const NFTA_IMMEDIATE_DREG: i32 = 1;
const NFTA_IMMEDIATE_DATA: i32 = 2;
const NFTA_META_DREG: i32 = 1;
const NFTA_META_KEY: i32 = 2;
const NFTA_CMP_SREG: i32 = 1;
const NFTA_CMP_OP: i32 = 2;
const NFTA_CMP_DATA: i32 = 3;
const NFTA_DATA_VALUE: i32 = 1;
const NFTA_DATA_VERDICT: i32 = 2;
const NFTA_VERDICT_CODE: i32 = 1;
/// A target has the same three.
const NFTA_MATCH_NAME: i32 = 1;
const NFTA_MATCH_REV: i32 = 2;
const NFTA_MATCH_INFO: i32 = 3;

const XT_BPF_MODE_FD_ELF: u16 = 2;
const XT_BPF_INFO_V1_BYTES: usize = 528;
const NFQ_FLAG_BYPASS: u16 = 1;

/// After every firewall and all address translation, so that a packet looks as it does to the
/// probe at its socket, and none that a firewall drops has waited.
const PRIORITY: i32 = i32::MAX - 1;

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
    let mark =
        |kind| [Message { kind, resource: NFNL_SUBSYS_NFTABLES as u16, ..Message::default() }];
    mark(NFNL_MSG_BATCH_BEGIN).into_iter().chain(changes).chain(mark(NFNL_MSG_BATCH_END)).collect()
}

struct Table {
    family: i32,
    queue: u16,
}

impl Table {
    fn both(queue: u16) -> [Self; 2] {
        [NFPROTO_IPV4, NFPROTO_IPV6].map(|family| Self { family, queue })
    }

    fn create(&self, matches: &Matches, has_hooks: bool) -> [Message; 6] {
        const QUEUES: &str = "queues what is over a workflow's limit";
        let owned = Attribute::number(NFTA_TABLE_FLAGS, NFT_TABLE_F_OWNER);
        let [load_protocol, is_udp] = protocol_is(IPPROTO_UDP as u8);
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

    fn chain(&self, name: &str, hook: Option<i32>) -> Message {
        let hook = hook.map(|hook| {
            let number = Attribute::number(NFTA_HOOK_HOOKNUM, hook);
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

    fn message(&self, kind: i32, flags: u16, rest: impl IntoIterator<Item = Attribute>) -> Message {
        let name = Attribute::text(NFTA_TABLE_NAME, &format!("tenantry-{}", self.queue));
        let attributes = [name].into_iter().chain(rest).collect();
        let (subsystem, family) = (NFNL_SUBSYS_NFTABLES, self.family);
        Message { subsystem, kind, flags, family, resource: 0, attributes }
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

fn xtables(kind: &str, name: &str, revision: i32, info: Vec<u8>) -> Attribute {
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
