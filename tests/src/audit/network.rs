//! The devices, `tc` state, nftables tables and netfilter queues of the host and of every named
//! network namespace, and the pinned BPF objects that could hold a program in place.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::Path;
use std::thread;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{Settings, Snapshot};
use crate::{Run, words};

const NAMESPACES: [&str; 2] = ["/run/netns", "/run/docker/netns"];

/// The words of `tc` that a counter follows.
const COUNTERS: [&str; 4] = ["refcnt", "direct_packets_stat", "ref", "bind"];

pub fn read() -> Snapshot {
    let mut snapshot = Snapshot::from([("the host's network".into(), own_settings())]);
    for file in NAMESPACES.iter().flat_map(fs::read_dir).flatten().flatten() {
        let path = file.path();
        let inside = move || {
            let namespace = File::open(path).ok()?;
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).ok()?;
            Some(own_settings())
        };
        let settings = thread::spawn(inside).join().expect("a namespace's settings");
        snapshot.extend(settings.map(|settings| (file.path().display().to_string(), settings)));
    }
    let pins = fs::read_dir("/sys/fs/bpf").into_iter().flatten().flatten();
    let pins = pins.map(|pin| (pin.file_name().to_string_lossy().into(), "there".into()));
    snapshot.insert("/sys/fs/bpf".into(), pins.collect());
    snapshot
}

/// Those of this thread's namespace, less what a new one has, and the harness's own links.
fn own_settings() -> Settings {
    let table = crate::read("/proc/thread-self/net/dev");
    let devices = table.lines().filter_map(|line| Some(line.split_once(':')?.0.trim()));
    let devices = devices.filter(|device| *device != "lo" && !device.starts_with("link"));
    let queues = fs::read_to_string("/proc/thread-self/net/netfilter/nfnetlink_queue");
    let queues = queues.iter().flat_map(|table| table.lines());
    let queues = queues.filter_map(|line| line.split_whitespace().next());
    let has_tables = Path::new("/sys/module/nf_tables").exists();
    let tables = if has_tables { words("nft", "list tables").ok() } else { String::new() };

    let things = devices
        .map(|device| format!("device {device}"))
        .chain(queues.map(|number| format!("netfilter queue {number}")))
        .chain(tables.lines().map(Into::into));
    things.map(|thing| (thing, "there".into())).chain(qdiscs()).collect()
}

/// Each with its filters and classes.
fn qdiscs() -> Settings {
    let mut settings = Settings::new();
    for qdisc in tc("qdisc show").lines() {
        let ["qdisc", kind, handle, "dev", device, ..] = qdisc.split(' ').collect::<Vec<_>>()[..]
        else {
            continue;
        };
        let parent = format!("parent {handle}");
        let places = match kind {
            "noqueue" => continue,
            "clsact" => vec!["ingress", "egress"],
            _ => vec![parent.as_str()],
        };
        let filters = places.iter().map(|place| format!("filter show dev {device} {place}"));
        let queries = filters.chain([format!("class show dev {device} {parent}")]);
        let whole = queries.fold(qdisc.to_owned(), |text, query| text + " " + &tc(&query));
        settings.insert(format!("qdisc {handle} of {device}"), without_counters(&whole));
    }
    settings
}

fn tc(arguments: &str) -> String {
    words("tc", arguments).ok()
}

fn without_counters(text: &str) -> String {
    let (mut words, mut kept) = (text.split_whitespace(), Vec::new());
    while let Some(word) = words.next() {
        match COUNTERS.contains(&word) {
            true => _ = words.next(),
            false => kept.push(word),
        }
    }
    kept.join(" ")
}
