//! Hands out the boards of `bpf/board.h`, one for each metered daemon.

use std::collections::BTreeMap;

use aya::Ebpf;
use aya::maps::{Array, HashMap, HashOfMaps, IterableMap, MapData, MapFd};
use tenantry_meter_link::layout::BOARD_WORDS;

use crate::Error;
use crate::layout::{MAX_BOARDS, MAX_BOARDS_IN_CGROUP};

/// From linux/bpf.h.
const BPF_F_MMAPABLE: u32 = 1 << 10;

type Board = Array<MapData, [u64; BOARD_WORDS]>;

/// The boards that the probes know. Each change waits for the kernel for some tens of milliseconds.
#[derive(Default)]
pub struct Boards {
    /// Each probe has a map of its own.
    of_process: Vec<HashOfMaps<MapData, u32, Board>>,
    daemons_in_cgroup: Option<HashMap<MapData, u64, [u32; MAX_BOARDS_IN_CGROUP]>>,
    cgroup_of_process: BTreeMap<u32, u64>,
}

impl Boards {
    /// Takes over the maps of a probe that has been attached.
    pub(crate) fn adopt(&mut self, probe: &mut Ebpf) -> Result<(), Error> {
        self.of_process.extend(probe.take_map("boards").map(TryInto::try_into).transpose()?);
        if let Some(map) = probe.take_map("daemons_in_cgroup") {
            self.daemons_in_cgroup = Some(map.try_into()?);
        }
        Ok(())
    }

    /// Makes a board for a process in a cgroup, and passes it on. Only that process may get it,
    /// since whoever maps a board can write all of it.
    pub fn add<T>(
        &mut self,
        process: u32,
        cgroup: u64,
        hand_over: impl FnOnce(&MapFd) -> T,
    ) -> Result<T, Error> {
        if self.cgroup_of_process.contains_key(&process) {
            return Err(Error::SecondBoard(process));
        }
        if self.cgroup_of_process.len() == MAX_BOARDS
            || self.housemates(cgroup).count() == MAX_BOARDS_IN_CGROUP
        {
            return Err(Error::NoFreeBoard);
        }
        let board = Board::create(1, BPF_F_MMAPABLE)?;
        self.cgroup_of_process.insert(process, cgroup);
        let added = self.of_process.iter_mut().try_for_each(|map| map.insert(process, &board, 0));
        if let Err(error) = added.map_err(Error::from).and_then(|()| self.publish(cgroup)) {
            self.remove(process);
            return Err(error);
        }
        Ok(hand_over(board.map().fd()))
    }

    /// Stops keeping a process's board up. Its memory goes when the process lets go of it.
    pub fn remove(&mut self, process: u32) {
        let Some(cgroup) = self.cgroup_of_process.remove(&process) else { return };
        // These fail only for what was never added.
        self.publish(cgroup).ok();
        self.of_process.iter_mut().for_each(|map| _ = map.remove(&process));
    }

    fn housemates(&self, cgroup: u64) -> impl Iterator<Item = u32> {
        let all = self.cgroup_of_process.iter();
        all.filter_map(move |(process, own)| (*own == cgroup).then_some(*process))
    }

    fn publish(&mut self, cgroup: u64) -> Result<(), Error> {
        let mut processes = [0; MAX_BOARDS_IN_CGROUP];
        processes.iter_mut().zip(self.housemates(cgroup)).for_each(|(place, one)| *place = one);
        match &mut self.daemons_in_cgroup {
            Some(map) if processes[0] == 0 => Ok(map.remove(&cgroup)?),
            Some(map) => Ok(map.insert(cgroup, processes, 0)?),
            None => Ok(()),
        }
    }
}
