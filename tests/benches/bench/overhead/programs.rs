//! Sets of BPF programs that can be attached and detached in milliseconds.

use std::fs::File;

use aya::programs::CgroupSkbAttachType::{self, Egress, Ingress};
use aya::programs::{
    BtfTracePoint, CgroupAttachMode, CgroupSkb, ProgramError, ProgramInfo, loaded_programs,
};
use aya::{Btf, Ebpf};
use tenantry_tests::*;

#[derive(Clone)]
enum Hook {
    Tracepoint(String),
    Packets(CgroupSkbAttachType),
}

/// They keep their maps, so they work on after the process that has loaded them.
pub struct Programs {
    programs: Vec<(Hook, Program)>,
    scope: File,
}

enum Program {
    Tracepoint(BtfTracePoint),
    Packets(CgroupSkb, CgroupSkbAttachType),
}

/// Keeps them attached until it is dropped.
pub type Links = Vec<Box<dyn std::any::Any>>;

impl Programs {
    /// Those that an agent has attached now. It watches `scope`.
    pub fn of_agent(agent: u32, scope: &Cgroup) -> Self {
        let linked = fdinfos_of(agent).filter_map(|info| {
            let word = |key: &str| info.split_whitespace().skip_while(|it| *it != key).nth(1);
            let hook = match (word("link_type:")?, word("attach_type:")) {
                ("raw_tracepoint", _) => Hook::Tracepoint(word("tp_name:")?.into()),
                ("cgroup", Some("0")) => Hook::Packets(Ingress),
                ("cgroup", _) => Hook::Packets(Egress),
                _ => return None,
            };
            let id = number_after(&info, "prog_id:") as u32;
            Some((hook, loaded_programs().flatten().find(|it| it.id() == id).expect("a program")))
        });
        Self::new(linked, File::open(&scope.dir).expect("a cgroup"))
    }

    /// Programs that do nothing, on the same hooks.
    pub fn empty_copy(&self) -> Self {
        let function = |(at, (hook, _)): (usize, &(Hook, Program))| {
            let (section, result) = match hook {
                Hook::Tracepoint(name) => (format!("tp_btf/{name}"), 0),
                Hook::Packets(_) => ("cgroup/skb".into(), 1),
            };
            format!(
                "__attribute__((section(\"{section}\"))) int p{at}(void *c) {{ return {result}; }}\n"
            )
        };
        let (folder, btf) = (scratch(), Btf::from_sys_fs().expect("the kernel's types"));
        let source: String = self.programs.iter().enumerate().map(function).collect();
        write(folder.path().join("empty.c"), source);
        words("clang", "-target bpf -O2 -c empty.c").current_dir(folder.path()).ok();
        let mut object = Ebpf::load_file(folder.path().join("empty.o")).expect("an object");
        let load = |(at, (hook, _)): (usize, &(Hook, Program))| {
            let program = object.program_mut(&format!("p{at}")).expect("a program");
            match hook {
                Hook::Tracepoint(name) => {
                    <&mut BtfTracePoint>::try_from(&mut *program)?.load(name, &btf)?
                }
                Hook::Packets(_) => <&mut CgroupSkb>::try_from(&mut *program)?.load()?,
            }
            Ok::<_, ProgramError>((hook.clone(), program.info()?))
        };
        let loaded: Result<Vec<_>, _> = self.programs.iter().enumerate().map(load).collect();
        Self::new(loaded.expect("it loads").into_iter(), self.scope.try_clone().expect("a cgroup"))
    }

    #[allow(unsafe_code, reason = "aya cannot tell one kind of tracing program from another")]
    fn new(all: impl Iterator<Item = (Hook, ProgramInfo)>, scope: File) -> Self {
        let open = |(hook, info): (Hook, ProgramInfo)| {
            let program = match hook {
                // SAFETY: it has been loaded for a tracepoint.
                Hook::Tracepoint(_) => unsafe { BtfTracePoint::from_program_info(info, "".into()) }
                    .map(Program::Tracepoint),
                Hook::Packets(direction) => CgroupSkb::from_program_info(info, "".into(), None)
                    .map(|program| Program::Packets(program, direction)),
            };
            (hook, program.expect("a program"))
        };
        let programs: Vec<_> = all.map(open).collect();
        assert!(!programs.is_empty(), "no program is attached");
        Self { programs, scope }
    }

    pub fn attach(&mut self) -> Links {
        let attach =
            |(_, program): &mut (Hook, Program)| -> Result<Box<dyn std::any::Any>, ProgramError> {
                Ok(match program {
                    Program::Tracepoint(program) => {
                        let link = program.attach()?;
                        Box::new(program.take_link(link)?)
                    }
                    Program::Packets(program, direction) => {
                        let link =
                            program.attach(&self.scope, *direction, CgroupAttachMode::Single)?;
                        Box::new(program.take_link(link)?)
                    }
                })
            };
        self.programs.iter_mut().map(attach).collect::<Result<_, _>>().expect("they attach")
    }
}
