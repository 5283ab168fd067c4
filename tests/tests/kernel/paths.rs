//! The device that `--path` narrows a limit to. The suite `systemd` has LVM and dm-crypt.

use std::path::Path;

use tenantry_tests::*;

#[test]
fn a_path_leads_to_its_device_through_btrfs_and_overlays_or_is_refused_with_the_cause() {
    let (btrfs, second) = (Disk::with(FileSystem::Btrfs), Disk::blank(512));
    let (striped, cluster) = (Disk::btrfs_with(&second, "raid0"), Cluster::without_agents());
    let set = |mounts: &str, path: &Path| {
        let script = format!(
            "{mounts}\n\"$TENANTRY_BIN\" limit set etl --disk-read 1MB/s --json --path \"$0\""
        );
        // The mounts end with the command.
        let mut command = words("unshare", "--mount sh -ec");
        command.arg(script).arg(path).env("TENANTRY_DIR", cluster.dir());
        command.current_dir(&btrfs.mount).outcome()
    };
    let overlay = "mkdir lower 'upper layer' work; mount -t overlay overlay \"$0\" \
                   -o \"lowerdir=$PWD/lower,upperdir=$PWD/upper layer,workdir=$PWD/work\"";
    // The last mount at a place hides the others.
    let bind = "mount -t tmpfs tmpfs \"$0\"; mount --bind . \"$0\"";
    let elsewhere = scratch();
    for (mounts, path) in
        [("", &*btrfs.mount), (overlay, elsewhere.path()), (bind, elsewhere.path())]
    {
        let outcome = set(mounts, path);
        assert!(outcome.stdout.contains(&format!("/{}\"", btrfs.name)), "{mounts}: {outcome:?}");
    }

    let spanning = set("", &striped.mount);
    assert_ne!(spanning.code, Some(0));
    let is_named = |disk: &Disk| spanning.stderr.contains(&disk.name);
    assert!(is_named(&striped) && is_named(&second), "{spanning:?}");
    let in_memory = set("mount -t tmpfs tmpfs \"$0\"", &btrfs.mount);
    assert!(in_memory.stderr.contains("tmpfs, which keeps its files in memory"), "{in_memory:?}");
}
