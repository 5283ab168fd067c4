//! The namesystem by itself, with simulated data nodes and a clock that jumps.

use std::net::IpAddr;
use std::sync::Arc;

use tenantry_hdfs::wire::replica::State;
use tenantry_hdfs::wire::{self, *};

use super::*;
use crate::caller::{Caller, User};
use crate::leases::{HARD_LIMIT, SOFT_LIMIT};
use tenantry_service::journal::Snapshot as _;

const SETTINGS: Settings = Settings {
    replication: 3,
    block_size: 1000,
    dead_after: Duration::from_secs(3600),
    create_homes: false,
};

fn root() -> Caller {
    let user = User { name: "root".into(), is_super: true, ..User::default() };
    Caller {
        user: Arc::new(user),
        ip: [127, 0, 0, 1].into(),
        credential: tenantry_access::Caller::Admin("test".into()),
    }
}

/// Where a data node calls from.
fn ip_of(node: usize) -> IpAddr {
    [10, 0, 0, node as u8].into()
}

fn blank() -> Namesystem {
    Namesystem::new(SETTINGS, Key::derive("test"), Rng::with_seed(1), Now::read())
}

struct Fixture {
    state: Namesystem,
    sessions: Vec<u64>,
}

impl Fixture {
    fn with_nodes(count: u32) -> Self {
        let mut sim = Self { state: blank(), sessions: Vec::new() };
        sim.state.start("root", 1);
        (0..count).for_each(|_| sim.add_node(""));
        sim
    }

    /// From an image, as a name node is after a restore.
    fn restored(image: &[u8], after_millis: i64) -> Self {
        let mut sim = Self { state: blank(), sessions: Vec::new() };
        sim.state.now.millis = sim.state.now.millis.saturating_add_signed(after_millis);
        sim.state.rng = Rng::with_seed(after_millis.cast_unsigned());
        crate::image::read(image, &mut sim.state).unwrap();
        sim.state.start("root", 2);
        sim.add_node("");
        sim
    }

    fn add_node(&mut self, host: &str) {
        let node = self.sessions.len();
        let (id, ip, transfer_port) = (node.to_string(), host.into(), node as u32);
        let address = NodeAddress { id, ip, transfer_port, ..Default::default() };
        let request = Register { proof: self.state.key.proof(), address, ..Default::default() };
        self.sessions.push(self.state.register(request, ip_of(node)).unwrap().session);
        self.report(node, &[]);
    }

    fn report(&mut self, node: usize, replicas: &[Replica]) -> HeartbeatResponse {
        let (proof, session, replicas) =
            (self.state.key.proof(), self.sessions[node], replicas.into());
        let report = Heartbeat {
            proof,
            node: node.to_string(),
            session,
            replicas,
            available: 1 << 30,
            epoch: self.state.epoch.unwrap_or_default(),
            ..Default::default()
        };
        self.state.report(report).unwrap()
    }

    /// The nodes keep reporting.
    fn wait(&mut self, time: Duration) -> Vec<Recovery> {
        self.state.now.instant += time;
        (0..self.sessions.len()).for_each(|node| _ = self.report(node, &[]));
        self.state.tick()
    }

    fn create(&mut self, path: &str) -> Result<wire::Block> {
        Ok(self.create_as(&root(), path)?.block)
    }

    fn create_as(&mut self, caller: &Caller, path: &str) -> Result<LocatedBlock> {
        let (path, client) = (path.to_owned(), "writer".to_owned());
        let create = Create {
            flags: 3,
            with_parents: true,
            replication: 3,
            block_size: 1000,
            ..Default::default()
        };
        self.state
            .create(caller, Create { path: path.clone(), client: client.clone(), ..create })?;
        Ok(self.state.add_block(caller, AddBlock { path, client, ..Default::default() })?.located)
    }

    fn write(&mut self, path: &str, length: u64, nodes: &[usize]) -> Result<Replica> {
        let last = wire::Block { length: Some(length), ..self.create(path)? };
        let replica = Replica {
            block: last.id,
            stamp: last.stamp,
            length,
            state: State::Finished.into(),
            is_salvaged: None,
        };
        nodes.iter().for_each(|node| _ = self.report(*node, &[replica]));
        let complete =
            Complete { path: path.into(), client: "writer".into(), last: Some(last), file: None };
        assert!(self.state.complete(&root(), complete)?.result);
        Ok(replica)
    }
}

#[test]
fn the_journal_and_the_image_both_lead_back_to_the_state_and_its_totals_add_up() {
    let (mut sim, mut rng) = (Fixture::with_nodes(3), Rng::with_seed(7));
    let mut snapshots = Vec::new();
    for step in 0..3000 {
        if step % 100 == 0 {
            let snapshot = sim.state.snapshot();
            snapshots.push((Vec::from_iter(snapshot.edits()), snapshot));
        }
        let [path, to]: [String; 2] = [(); 2]
            .map(|()| (0..rng.u8(1..4)).map(|_| format!("/{}", rng.char('a'..='c'))).collect());
        let (state, caller, length) = (&mut sim.state, &root(), rng.i64(0..1000));
        _ = match rng.u8(..11) {
            0 => sim.create(&path).map(drop),
            1 | 2 => sim.write(&path, rng.u64(1..=1000), &[0, 1]).map(drop),
            3 => state.rename(caller, Rename { from: path, to, ..Default::default() }).map(drop),
            4 => state.delete(caller, Delete { path, recursive: rng.bool() }).map(drop),
            5 => state
                .set_replication(caller, SetReplication { path, replication: rng.u32(1..5) })
                .map(drop),
            6 => {
                state.truncate(caller, Truncate { path, length, client: "cutter".into() }).map(drop)
            }
            7 => state.concat(caller, Concat { target: path, sources: vec![to] }).map(drop),
            8 => {
                let entries =
                    AclEntry::parse_list("user:ann:r--,default:group:ops:rwx", true).unwrap();
                state.modify_acl(caller, ChangeAcl { path, entries }).map(drop)
            }
            9 => {
                let xattr =
                    Some(Xattr { value: Some(to.into()), ..Xattr::named("user.a").unwrap() });
                state.set_xattr(caller, ChangeXattr { path, xattr, flags: Some(3) }).map(drop)
            }
            _ => state
                .set_quota(
                    caller,
                    SetQuota { path, name_quota: 9, space_quota: -1, storage_type: None },
                )
                .map(drop),
        };
        let files = sim.state.tree.descend(ROOT).filter(|(_, inode)| inode.is_file());
        let sum =
            files.fold(crate::inode::Totals::default(), |sum, (id, _)| sum + sim.state.totals(id));
        assert_eq!(crate::inode::Totals { directories: 0, ..sim.state.totals(ROOT) }, sum);
    }
    for (edits, snapshot) in snapshots {
        assert_eq!(Vec::from_iter(snapshot.edits()), edits, "a later call has changed a snapshot");
    }
    let image: Vec<_> = sim.state.snapshot().edits().collect();
    let (mut from_journal, mut from_image) = (blank(), blank());
    crate::image::replay(&sim.state.take_record(), &mut from_journal).unwrap();
    image.iter().for_each(|change| from_image.apply(change));
    assert!(sim.state.blocks.size() > 0);
    for copy in [from_journal, from_image] {
        assert_eq!(copy.snapshot().edits().collect::<Vec<_>>(), image);
        assert_eq!(copy.totals(ROOT), sim.state.totals(ROOT));
    }
}

#[test]
fn a_lease_can_be_taken_over_after_a_minute_and_expires_after_twenty() {
    let mut sim = Fixture::with_nodes(3);
    ["/wanted", "/forgotten"].into_iter().for_each(|path| _ = sim.create(path).unwrap());
    let append = |sim: &mut Fixture| {
        let request = Append { path: "/wanted".into(), client: "other".into(), flags: None };
        sim.state.append(&root(), request).map(drop).map_err(|why| why.kind)
    };
    assert!(sim.wait(SOFT_LIMIT).is_empty());
    assert_eq!(append(&mut sim), Err(Kind::BeingWritten));
    sim.wait(Duration::from_secs(1));
    assert_eq!(append(&mut sim), Err(Kind::Recovering));
    let recovery = sim.wait(Duration::ZERO).remove(0);
    sim.state.end_recovery(&recovery, Some(0));
    assert_eq!(append(&mut sim), Ok(()));
    assert_eq!(sim.wait(HARD_LIMIT).len(), 1);
}

#[test]
fn recovery_takes_the_shortest_of_the_running_nodes_or_else_the_longest() {
    let mut sim = Fixture::with_nodes(3);
    let block = sim.create("/file").unwrap();
    let recovery = sim.wait(2 * HARD_LIMIT).remove(0);
    let has = |length, is_salvaged, state: State| Replica {
        block: block.id,
        stamp: block.stamp,
        length,
        state: state.into(),
        is_salvaged: Some(is_salvaged),
    };
    let [short, long] = [(10, true), (90, true)].map(|(length, it)| has(length, it, State::Open));
    assert_eq!(
        recovery.pick_length(&[has(70, false, State::Open), has(50, false, State::Open), short]),
        Some(50)
    );
    assert_eq!(recovery.pick_length(&[short, long]), Some(90));
    assert_eq!(recovery.pick_length(&[has(0, false, State::Gone)]), Some(0));
    assert_eq!(recovery.pick_length(&[has(0, false, State::Corrupt)]), None);
}

#[test]
fn a_flushed_block_is_given_up_only_when_its_whole_pipeline_says_that_it_is_gone() {
    let mut sim = Fixture::with_nodes(3);
    sim.create("/file").unwrap();
    let (path, client) = ("/file".into(), "writer".into());
    let flush = Flush { path, client, last_length: Some(100), ..Default::default() };
    sim.state.flush(&root(), flush).unwrap();
    let gone = [Replica::default(); 3];
    let recovery = sim.wait(2 * HARD_LIMIT).remove(0);
    assert_eq!((recovery.pick_length(&gone[..2]), recovery.pick_length(&gone)), (None, Some(0)));

    sim.state.end_recovery(&recovery, None);
    sim.state.now.instant += HARD_LIMIT;
    (0..2).for_each(|node| _ = sim.report(node, &[]));
    let recovery = sim.state.tick().remove(0);
    assert_eq!((recovery.nodes.len(), recovery.pick_length(&gone[..2])), (2, None));
}

#[test]
fn a_corrupt_replica_goes_only_when_its_block_has_enough_healthy_ones() {
    let mut sim = Fixture::with_nodes(4);
    let healthy = sim.write("/file", 100, &[0, 1]).unwrap();
    sim.report(2, &[Replica { length: 99, ..healthy }]);
    sim.wait(Duration::from_secs(6));
    assert!(sim.report(2, &[]).removals.is_empty());
    assert_eq!([0, 1].map(|node| sim.report(node, &[]).copies.len()).iter().sum::<usize>(), 1);

    sim.report(3, &[healthy]);
    sim.wait(Duration::ZERO);
    assert_eq!(sim.report(2, &[]).removals.len(), 1);
    assert!(sim.report(2, &[Replica { state: State::Gone.into(), ..healthy }]).removals.is_empty());
}

#[test]
fn a_block_that_was_never_given_out_is_left_alone() {
    let mut sim = Fixture::with_nodes(1);
    let deleted = sim.write("/file", 100, &[0]).unwrap();
    sim.state.delete(&root(), Delete { path: "/file".into(), recursive: false }).unwrap();
    let reply = sim.report(0, &[deleted, Replica { block: deleted.block + 1, ..deleted }]);
    assert_eq!(Vec::from_iter(reply.removals.iter().map(|it| it.block)), [deleted.block]);
}

#[test]
fn a_short_replica_does_not_shorten_an_append_and_an_earlier_one_outlives_its_pipeline() {
    let mut sim = Fixture::with_nodes(2);
    let closed = sim.write("/file", 100, &[0]).unwrap();
    sim.state
        .append(&root(), Append { path: "/file".into(), client: "w".into(), flags: None })
        .unwrap();
    sim.report(1, &[closed]);
    for _ in 0..2 {
        sim.state.now.instant += SETTINGS.dead_after;
        sim.report(1, &[]);
    }
    let recovery = sim.state.tick().remove(0);
    assert_eq!(Vec::from_iter(recovery.nodes.iter().map(|node| &*node.id)), ["1"]);
    let has = |length| Replica { length, ..closed };
    assert_eq!(recovery.pick_length(&[has(40), has(100)]), Some(100));
}

#[test]
fn a_pause_of_the_name_node_marks_no_node_dead_and_expires_no_lease() {
    let (mut sim, stall) = (Fixture::with_nodes(1), 2 * SETTINGS.dead_after);
    sim.create("/open").unwrap();
    sim.state.now.instant += stall;
    sim.state.discount_pause(stall);
    assert!(sim.state.tick().is_empty());
    assert!(sim.write("/next", 1, &[0]).is_ok());
}

#[test]
fn a_restore_uses_no_id_again_and_keeps_the_later_replicas_whatever_the_clock_says() {
    let mut sim = Fixture::with_nodes(1);
    let backup = sim.state.snapshot().into_bytes();
    let lost = sim.write("/ann", 100, &[0]).unwrap();
    let mut seen = std::collections::HashSet::from([lost.block]);
    for after_millis in [1000, 2000, -60_000, -120_000] {
        let mut sim = Fixture::restored(&backup, after_millis);
        let written = sim.write("/bob", 100, &[0]).unwrap();
        assert!(seen.insert(written.block) && written.stamp != lost.stamp);
        assert!(sim.report(0, &[lost]).removals.is_empty());
        assert_eq!(sim.state.overview().orphaned_bytes, 100);

        let force = SetSafeMode { action: set_safe_mode::Action::ForceExit.into() };
        sim.state.set_safe_mode(&root(), force).unwrap();
        // With a clock that is behind, its ID can be above the last.
        let removals = sim.report(0, &[]).removals.len();
        assert_eq!(removals, usize::from(lost.block < written.block));
    }
}

#[test]
fn a_node_that_advertises_a_name_is_local_to_the_clients_on_its_host() {
    let (mut sim, hosts) = (Fixture::with_nodes(0), ["n0", "n1", "n2"]);
    hosts.into_iter().for_each(|host| sim.add_node(host));
    sim.write("/file", 100, &[0, 1, 2]).unwrap();
    for (node, host) in hosts.into_iter().enumerate() {
        let caller = Caller { ip: ip_of(node), ..root() };
        let written = sim.create_as(&caller, &format!("/{host}")).unwrap();
        assert_eq!(written.nodes[0].address.ip, host);
        let whole = Locate { path: "/file".into(), offset: 0, length: 100 };
        let read = sim.state.locate(&caller, whole).unwrap().locations.unwrap();
        assert_eq!(read.blocks[0].nodes[0].address.ip, host);
    }
}

#[test]
fn replicas_on_one_host_move_to_others_and_then_stay() {
    let mut sim = Fixture::with_nodes(3);
    let replica = sim.write("/file", 100, &[0, 1, 2]).unwrap();
    ["b", "b", "c", "c"].into_iter().for_each(|host| sim.add_node(host));
    let (mut holders, mut copies) = (vec![0, 1, 2], 0);
    for _ in 0..20 {
        sim.wait(Duration::from_secs(6));
        for node in 0..7 {
            let reply = sim.report(node, &[]);
            for copy in reply.copies {
                let target = copy.to.nodes[0].address.id.parse().unwrap();
                sim.report(target, &[replica]);
                sim.state.blocks.end_copies(&[copy.serial]);
                holders.push(target);
                copies += 1;
            }
            if !reply.removals.is_empty() {
                sim.report(node, &[Replica { state: State::Gone.into(), ..replica }]);
                holders.retain(|holder| *holder != node);
            }
            assert!(holders.len() >= 3);
        }
    }
    holders.sort_unstable();
    assert!(
        matches!(holders[..], [0..=2, 3 | 4, 5 | 6]) && copies == 2,
        "{holders:?} after {copies}"
    );
}

#[test]
fn with_standbys_the_safe_mode_of_a_start_asks_clients_to_try_again() {
    let mut sim = Fixture::with_nodes(1);
    sim.write("/file", 100, &[0]).unwrap();
    let mut sim = Fixture::restored(&sim.state.snapshot().into_bytes(), 1000);
    assert_eq!(sim.create("/new").unwrap_err().kind, Kind::SafeMode);
    sim.state.has_standbys = true;
    assert_eq!(sim.create("/new").unwrap_err().kind, Kind::Busy);
}

#[test]
fn a_writer_that_outlives_a_restore_cannot_go_on_past_the_blocks_that_were_lost() {
    let mut sim = Fixture::with_nodes(1);
    let first = sim.create("/log").unwrap();
    let (path, client) = (String::from("/log"), String::from("writer"));
    let abandon = AbandonBlock {
        block: first.clone(),
        path: path.clone(),
        client: client.clone(),
        file: None,
    };
    sim.state.abandon_block(&root(), abandon).unwrap();

    let mut sim = Fixture::restored(&sim.state.snapshot().into_bytes(), 1000);
    let lost = Some(wire::Block { id: first.id + 1, length: Some(100), ..first });
    let add = AddBlock {
        path: path.clone(),
        client: client.clone(),
        previous: lost.clone(),
        ..Default::default()
    };
    let complete = Complete { path, client, last: lost, file: None };
    for why in
        [sim.state.add_block(&root(), add).err(), sim.state.complete(&root(), complete).err()]
    {
        assert!(why.unwrap().message.contains("is not the file's last"));
    }
}

#[test]
fn a_home_is_made_at_its_users_first_write_and_only_then() {
    let mut state = Fixture::with_nodes(0).state;
    state.settings.create_homes = true;
    let ann = Caller { user: Arc::new(User { name: "ann".into(), ..User::default() }), ..root() };
    let mut make = |path: &str| {
        let request = MakeDirectories { path: path.into(), ..Default::default() };
        state.make_directories(&ann, request).map(|_| state.tree.size()).map_err(|why| why.kind)
    };
    assert_eq!(make("/user/ann/first"), Ok(4));
    assert_eq!(make("/user/ann/second"), Ok(5));
    assert_eq!(make("/user/bob"), Err(Kind::Denied));
}
