//! Hands out the counter maps of `bpf/counter_map.h`, one for each metered daemon.

use std::collections::BTreeMap;
use std::sync::Arc;

use aya::Ebpf;
use aya::maps::{Array, HashMap, HashOfMaps, IterableMap, MapData, MapFd};
use aya::programs::tp_btf::BtfTracePointLink;
use parking_lot::Mutex;
use tenantry_meter_link::layout::COUNTER_MAP_WORDS;

use crate::Error;
use crate::layout::{DAEMON_HINT_WORDS, MAX_COUNTER_MAPS, MAX_COUNTER_MAPS_IN_CGROUP};
use crate::loader::Attached;

/// From linux/bpf.h.
const BPF_F_MMAPABLE: u32 = 1 << 10;

type CounterMap = Array<MapData, [u64; COUNTER_MAP_WORDS]>;

/// The counter maps that the probes know. Each change takes the kernel tens of milliseconds.
#[derive(Default)]
pub struct CounterMaps {
    /// Each probe has a map of its own.
    of_process: Vec<HashOfMaps<MapData, u32, CounterMap>>,
    hints: Vec<Array<MapData, u64>>,
    /// The CPU probe's programs. The one on `sched_switch` runs only while there is a daemon.
    cpu_programs: Option<Arc<Mutex<Attached>>>,
    switch_link: Option<BtfTracePointLink>,
    daemons_in_cgroup: Option<HashMap<MapData, u64, [u32; MAX_COUNTER_MAPS_IN_CGROUP]>>,
    cgroup_of_process: BTreeMap<u32, u64>,
}

impl CounterMaps {
    /// Takes over the maps of a probe that has been attached.
    pub(crate) fn adopt(&mut self, probe: &mut Ebpf) -> Result<(), Error> {
        self.of_process.extend(probe.take_map("counter_maps").map(TryInto::try_into).transpose()?);
        self.hints.extend(probe.take_map("daemon_hints").map(TryInto::try_into).transpose()?);
        if let Some(map) = probe.take_map("daemons_in_cgroup") {
            self.daemons_in_cgroup = Some(map.try_into()?);
        }
        Ok(())
    }

    pub(crate) fn set_cpu_programs(&mut self, programs: Arc<Mutex<Attached>>) {
        self.cpu_programs = Some(programs);
    }

    /// Makes a counter map for a process in a cgroup, and passes it on. Only that process may get
    /// it, since whoever maps a counter map can write all of it.
    pub fn add<T>(
        &mut self,
        process: u32,
        cgroup: u64,
        hand_over: impl FnOnce(&MapFd) -> T,
    ) -> Result<T, Error> {
        if self.cgroup_of_process.contains_key(&process) {
            return Err(Error::SecondCounterMap(process));
        }
        if self.cgroup_of_process.len() == MAX_COUNTER_MAPS
            || self.cgroup_daemons(cgroup).count() == MAX_COUNTER_MAPS_IN_CGROUP
        {
            return Err(Error::NoFreeCounterMap);
        }
        let counter_map = CounterMap::create(1, BPF_F_MMAPABLE)?;
        self.cgroup_of_process.insert(process, cgroup);
        let added =
            self.of_process.iter_mut().try_for_each(|map| map.insert(process, &counter_map, 0));
        if let Err(error) = added.map_err(Error::from).and_then(|()| self.publish(cgroup)) {
            self.remove(process);
            return Err(error);
        }
        Ok(hand_over(counter_map.map().fd()))
    }

    /// Stops updating a process's counter map. Its memory goes when the process lets go of it.
    pub fn remove(&mut self, process: u32) {
        let Some(cgroup) = self.cgroup_of_process.remove(&process) else { return };
        // These fail only for what was never added.
        self.publish(cgroup).ok();
        self.of_process.iter_mut().for_each(|map| _ = map.remove(&process));
    }

    fn cgroup_daemons(&self, cgroup: u64) -> impl Iterator<Item = u32> {
        let all = self.cgroup_of_process.iter();
        all.filter_map(move |(process, own)| (*own == cgroup).then_some(*process))
    }

    fn publish_hints(&mut self) -> Result<(), Error> {
        let mut words = [0u64; DAEMON_HINT_WORDS];
        for id in
            self.cgroup_of_process.iter().flat_map(|(process, cgroup)| [(*process).into(), *cgroup])
        {
            words[id as usize / 64 % DAEMON_HINT_WORDS] |= 1 << (id % 64);
        }
        for map in &mut self.hints {
            (0..).zip(words).try_for_each(|(at, word)| map.set(at, word, 0))?;
        }
        Ok(())
    }

    fn publish(&mut self, cgroup: u64) -> Result<(), Error> {
        self.publish_hints()?;
        if self.cgroup_of_process.is_empty() {
            self.switch_link = None;
        } else if let (None, Some(programs)) = (&self.switch_link, &self.cpu_programs) {
            self.switch_link = Some(programs.lock().attach_now("daemon_switched")?);
        }
        let mut processes = [0; MAX_COUNTER_MAPS_IN_CGROUP];
        processes.iter_mut().zip(self.cgroup_daemons(cgroup)).for_each(|(place, one)| *place = one);
        match &mut self.daemons_in_cgroup {
            Some(map) if processes[0] == 0 => Ok(map.remove(&cgroup)?),
            Some(map) => Ok(map.insert(cgroup, processes, 0)?),
            None => Ok(()),
        }
    }
}
