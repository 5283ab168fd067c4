//! The probes' objects, under the reference loader and with all of the kernel's types.

use libbpf_rs::{ObjectBuilder, ProgramType};
use std::os::fd::AsRawFd;
use tenantry_probes::{Object, relocation_btf};
use tenantry_tests::Scope;

#[test]
fn libbpf_loads_and_attaches_every_program() {
    let scope = Scope::make();
    let cgroup = std::fs::File::open(&scope.dir).unwrap();
    // They came with Linux 6.3.
    let types = libbpf_rs::btf::Btf::from_vmlinux().unwrap();
    let has_socket_tracepoints = types
        .type_by_name::<libbpf_rs::btf::types::Typedef>("btf_trace_sock_recv_length")
        .is_some();
    let mut attached = 0;
    for Object { name, bytes } in Object::ALL {
        let mut open = ObjectBuilder::default().open_memory(bytes).unwrap();
        for mut program in open.progs_mut() {
            let needs_newer = program.section().to_string_lossy().ends_with("_length");
            program.set_autoload(has_socket_tracepoints || !needs_newer);
        }
        let object = open.load().unwrap_or_else(|error| panic!("{name}: {error}"));
        for program in object.progs_mut().filter(|program| program.autoload()) {
            let link = match program.prog_type() {
                ProgramType::CgroupSkb => program.attach_cgroup(cgroup.as_raw_fd()),
                // Netfilter takes these by descriptor, so loading them is all there is to check.
                ProgramType::SocketFilter => continue,
                _ => program.attach(),
            };
            let _link = link.unwrap_or_else(|error| panic!("{:?}: {error}", program.name()));
            attached += 1;
        }
    }
    assert_eq!(attached, if has_socket_tracepoints { 26 } else { 24 });
}

#[test]
fn the_subset_of_btf_gives_the_same_instructions_as_the_whole() {
    let (subset, whole) = (relocation_btf().unwrap(), aya::Btf::from_sys_fs().unwrap());
    for Object { name, bytes } in Object::ALL {
        let instructions = |btf: Option<&aya::Btf>| -> Vec<_> {
            let mut object = aya_obj::Object::parse(bytes).unwrap();
            btf.inspect(|btf| object.relocate_btf(btf).unwrap());
            let all = object.functions.values().flat_map(|function| &function.instructions);
            all.map(|it| (it.code, it.off, it.imm)).collect()
        };
        let expected = instructions(Some(&whole));
        assert!(instructions(None) != expected, "{name} has no relocations");
        assert!(instructions(Some(&subset)) == expected, "{name} differs");
    }
}
