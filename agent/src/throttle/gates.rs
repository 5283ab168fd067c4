//! Lowering a disk limit on Linux 6.1 to 6.5, whose block throttle cannot do that by itself.
//!
//! A busy cgroup runs up to one slice ahead of its rate, and the kernel carries that debt over to a
//! new rate in an unsigned number. If a slice of the new rate does not cover it, the number wraps:
//! the cgroup runs free for a slice, and then stalls until it has paid for that too. So first we
//! stop its requests with the other dial of the same direction, until the debt has run out.

use std::sync::LazyLock;

use super::knob::{Dial, Knob, Writer};

/// The knob that must be shut for one slice before `knob` is lowered, if this kernel needs that.
pub fn gate_for(knob: &Knob) -> Option<Knob> {
    static IS_NEEDED: LazyLock<bool> =
        LazyLock::new(|| wraps(&rustix::system::uname().release().to_string_lossy()));
    let dial = match knob.dial {
        Dial::ReadBytes => Dial::Reads,
        Dial::WriteBytes => Dial::Writes,
        Dial::Reads => Dial::ReadBytes,
        Dial::Writes => Dial::WriteBytes,
        Dial::Cpu | Dial::Weight => return None,
    };
    // It is open again before systemd would have heard of it.
    let gate = || Some(Knob { dial, writer: Writer::Agent(knob.inode()?), ..knob.clone() });
    IS_NEEDED.then(gate)?
}

/// By version, since the only probe is to cause the stall. A mended kernel merely pauses for a slice.
fn wraps(release: &str) -> bool {
    let mut numbers = release.split(|one: char| !one.is_ascii_digit()).map(str::parse::<u32>);
    matches!((numbers.next(), numbers.next()), (Some(Ok(6)), Some(Ok(1..=5))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernels_with_the_fault_get_a_gate() {
        let releases = ["6.1.0-41-amd64", "6.5-rc1", "6.6.1", "6.12.57+deb12", "7.1"];
        assert_eq!(releases.map(wraps), [true, true, false, false, false]);
    }
}
