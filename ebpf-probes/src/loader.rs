//! Loads an embedded object into the kernel and attaches its programs.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use aya::maps::{Map, MapError};
use aya::programs::tp_btf::BtfTracePointLink;
use aya::programs::{BtfTracePoint, CgroupAttachMode, CgroupSkb, CgroupSkbAttachType};
use aya::programs::{Iter, Program, ProgramError, ProgramFd, SocketFilter};
use aya::{Btf, Ebpf, EbpfError, EbpfLoader};
use aya_obj::btf::BtfKind;
use rustix::time::{ClockId, clock_getres, clock_gettime};

use crate::layout::{MAX_SHARDS, SLOTS};
use crate::shared::share_map;
use crate::{CounterMaps, Error, relocation_btf};

/// A compiled probe.
#[derive(Clone, Copy, Debug)]
pub struct Object {
    /// The name of its source file, without the extension.
    pub name: &'static str,
    /// The ELF file.
    pub bytes: &'static [u8],
}

macro_rules! embed {
    ($name:literal) => {
        Object {
            name: $name,
            bytes: aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/", $name, ".o")),
        }
    };
}

impl Object {
    pub(crate) const CGROUPS: Self = embed!("cgroups");
    pub(crate) const CPU: Self = embed!("cpu");
    pub(crate) const DISK: Self = embed!("disk");
    pub(crate) const NETWORK: Self = embed!("network");
    pub(crate) const TASKS: Self = embed!("tasks");
    pub(crate) const TENANTS: Self = embed!("tenants");

    /// Every probe, for checking with another loader.
    pub const ALL: [Self; 6] =
        [Self::CGROUPS, Self::CPU, Self::DISK, Self::NETWORK, Self::TASKS, Self::TENANTS];
}

/// What all probes need in order to load. It holds the kernel's BTF, some megabytes, so drop it
/// once they have.
pub struct Loader {
    btf: Btf,
    scope: File,
    /// Those that no probe has taken yet, by name.
    objects: HashMap<&'static str, Result<Ebpf, EbpfError>>,
    pub(crate) counter_maps: CounterMaps,
}

impl Loader {
    /// Prepares to watch the v2 cgroup at `scope`, and all below it.
    pub fn new(scope: &Path) -> Result<Self, Error> {
        let no_scope = |error| Error::Scope(scope.to_owned(), error);
        let scope = File::open(scope).map_err(no_scope)?;
        // aya reads the kernel's types for itself here. In this order, two copies never coexist.
        let objects = relocate_all(scope.metadata().map_err(no_scope)?.ino());
        share_maps(&objects)?;
        let btf = Btf::from_sys_fs().map_err(|error| Error::NoBtf(Box::new(error)))?;
        Ok(Self { btf, scope, objects, counter_maps: CounterMaps::default() })
    }

    /// Ends the loading. Returns the daemons' counter maps, which the loaded probes update.
    pub fn into_counter_maps(self) -> CounterMaps {
        self.counter_maps
    }

    pub(crate) fn has_tracepoint(&self, name: &str) -> bool {
        self.btf.id_by_type_name_kind(&format!("btf_trace_{name}"), BtfKind::Typedef).is_ok()
    }

    pub(crate) fn load(&mut self, object: Object) -> Result<Loaded<'_>, Error> {
        let ebpf = self.objects.remove(object.name).ok_or(Error::LoadedTwice(object.name))?;
        Ok(Loaded { loader: self, ebpf: ebpf.map_err(|error| Error::Object(Box::new(error)))? })
    }
}

/// Fits each object to this kernel, and makes its maps.
fn relocate_all(scope_id: u64) -> HashMap<&'static str, Result<Ebpf, EbpfError>> {
    let cpus = aya::util::nr_cpus().unwrap_or(1);
    let mask_words = cpus.div_ceil(64) as u32;
    let shards = cpus.next_power_of_two().min(MAX_SHARDS);
    let shard_mask = shards as u32 - 1;
    let page_size = rustix::param::page_size() as u64;
    let loaded_at = kernel_now().as_nanos() as u64;
    let tick_ns = clock_getres(ClockId::MonotonicCoarse).tv_nsec as u64;
    let title_seed = RandomState::new().hash_one(());
    let btf = relocation_btf();
    let mut loader = EbpfLoader::new();
    if let Some(btf) = &btf {
        loader.btf(Some(btf));
    }
    // aya has no user-side type for task storage, which only the kernel touches.
    loader
        .allow_unsupported_maps()
        .override_global("scope", &scope_id, false)
        .override_global("shard_mask", &shard_mask, false)
        .override_global("page_size", &page_size, false)
        .override_global("loaded_at", &loaded_at, false)
        .override_global("tick_ns", &tick_ns, false)
        .override_global("title_seed", &title_seed, false)
        .override_global("mask_words", &mask_words, false)
        .map_max_entries("unwatched", cpus as u32)
        .map_max_entries("rows", (shards * SLOTS) as u32)
        .map_max_entries("reply_rows", (shards * SLOTS) as u32);
    Object::ALL.map(|object| (object.name, loader.load(object.bytes))).into()
}

/// Gives all objects the same maps of tenants, and the probe of tenants the CPU probe's table.
fn share_maps(objects: &HashMap<&'static str, Result<Ebpf, EbpfError>>) -> Result<(), Error> {
    const OF_TENANTS: [&str; 12] = [
        "split_state",
        "splits",
        "tenants",
        "tenant_of_key",
        "tenant_counts",
        "free_tenants",
        "tenant_limits",
        "task_tags",
        "socket_tenants",
        "leaders",
        "pause_events",
        "sleepers",
    ];
    let share = |name: &'static str, among: &[Object]| {
        let mut maps = among.iter().filter_map(|one| objects[one.name].as_ref().ok()?.map(name));
        let Some(common) = maps.next() else { return Ok(()) };
        maps.try_for_each(|own| share_map(common, own)).map_err(|error| Error::Share(name, error))
    };
    OF_TENANTS.into_iter().try_for_each(|name| share(name, &Object::ALL))?;
    let mut table = crate::table::MAPS.into_iter().chain(["likely_slots"]);
    table.try_for_each(|name| share(name, &[Object::CPU, Object::TENANTS]))
}

/// The clock that the probes read.
pub fn kernel_now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// Where a program runs.
pub(crate) enum Hook {
    Tracepoint(&'static str),
    /// Only after a call of [`Attached::attach_now`].
    LaterTracepoint(&'static str),
    Packets(CgroupSkbAttachType),
    /// Over all tasks, at each call of [`Attached::iterate`].
    TaskIterator,
}

/// An object whose maps exist, and whose programs do not run yet.
pub(crate) struct Loaded<'a> {
    loader: &'a mut Loader,
    ebpf: Ebpf,
}

/// Keeps programs attached for as long as it lives.
pub(crate) struct Attached {
    programs: Ebpf,
}

impl Attached {
    /// Runs a program at its tracepoint until the link is dropped.
    pub(crate) fn attach_now(&mut self, name: &'static str) -> Result<BtfTracePointLink, Error> {
        with_program(&mut self.programs, name, |program| {
            let program: &mut BtfTracePoint = program.try_into()?;
            let link = program.attach()?;
            program.take_link(link)
        })
    }

    /// Starts an iterator, which runs as the file is read.
    pub(crate) fn iterate(&mut self, name: &'static str) -> Result<File, Error> {
        let link = with_program(&mut self.programs, name, |program| {
            let program: &mut Iter = program.try_into()?;
            let link = program.attach()?;
            program.take_link(link)
        })?;
        link.into_file().map_err(|error| Error::Scan(std::io::Error::other(error)))
    }
}

impl Loaded<'_> {
    /// Borrows a map. It stays with the programs, which need it in order to load.
    pub(crate) fn raw_map(&self, name: &'static str) -> Result<&Map, Error> {
        self.ebpf.map(name).ok_or(Error::Missing(name))
    }

    /// Takes a map, which must then outlive the call to [`Self::attach`].
    pub(crate) fn map<M>(&mut self, name: &'static str) -> Result<M, Error>
    where
        M: TryFrom<Map, Error = MapError>,
    {
        Ok(self.ebpf.take_map(name).ok_or(Error::Missing(name))?.try_into()?)
    }

    /// Loads a socket filter, which runs only where its descriptor is handed to the kernel.
    pub(crate) fn filter(&mut self, name: &'static str) -> Result<ProgramFd, Error> {
        with_program(&mut self.ebpf, name, |program| {
            let program: &mut SocketFilter = program.try_into()?;
            program.load()?;
            Ok(program.fd()?.try_clone()?)
        })
    }

    pub(crate) fn attach(mut self, hooks: &[(&'static str, Hook)]) -> Result<Attached, Error> {
        for (name, hook) in hooks {
            with_program(&mut self.ebpf, name, |program| attach(self.loader, program, hook))?;
        }
        self.loader.counter_maps.adopt(&mut self.ebpf)?;
        Ok(Attached { programs: self.ebpf })
    }
}

/// Runs `action` on a program, with the program's name in any error.
fn with_program<T>(
    ebpf: &mut Ebpf,
    name: &'static str,
    action: impl FnOnce(&mut Program) -> Result<T, ProgramError>,
) -> Result<T, Error> {
    let program = ebpf.program_mut(name).ok_or(Error::Missing(name))?;
    action(program).map_err(|error| Error::Program(name, Box::new(error)))
}

fn attach(loader: &Loader, program: &mut Program, hook: &Hook) -> Result<(), ProgramError> {
    match *hook {
        Hook::Tracepoint(tracepoint) => {
            let program: &mut BtfTracePoint = program.try_into()?;
            program.load(tracepoint, &loader.btf)?;
            program.attach()?;
        }
        Hook::LaterTracepoint(tracepoint) => {
            <&mut BtfTracePoint>::try_from(program)?.load(tracepoint, &loader.btf)?;
        }
        Hook::Packets(direction) => {
            let program: &mut CgroupSkb = program.try_into()?;
            program.load()?;
            // This mode means "no flags". A link always runs beside other people's programs.
            program.attach(&loader.scope, direction, CgroupAttachMode::Single)?;
        }
        Hook::TaskIterator => <&mut Iter>::try_from(program)?.load("task", &loader.btf)?,
    }
    Ok(())
}
