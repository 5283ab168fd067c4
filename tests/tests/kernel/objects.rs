//! The probes' objects, under the reference loader.

use libbpf_rs::{ObjectBuilder, ProgramType};
use std::os::fd::AsRawFd;
use tenantry_probes::Object;
use tenantry_tests::Scope;

#[test]
fn libbpf_loads_and_attaches_every_program() {
    let scope = Scope::make();
    let cgroup = std::fs::File::open(&scope.dir).unwrap();
    let mut attached = 0;
    for Object { name, bytes } in Object::ALL {
        let object = ObjectBuilder::default().open_memory(bytes).and_then(|open| open.load());
        let object = object.unwrap_or_else(|error| panic!("{name}: {error}"));
        for program in object.progs_mut() {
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
    assert_eq!(attached, 18);
}
