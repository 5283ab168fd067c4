//! The image of test pods and of their sandboxes. It has only BusyBox, and by default it sleeps.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::{Run, scratch, sh, write};

pub const NAME: &str = "busybox:test";

/// Writes it into `folder` in the format of `docker save`, and returns the archive.
pub fn make(folder: &Path) -> PathBuf {
    let parts = scratch();
    let layer = "mkdir -p root/bin; cp /usr/bin/busybox root/bin; ln -s busybox root/bin/sh
                 ln -s usr/lib root/lib; ln -s usr/lib64 root/lib64
                 tar -C root -cf layer.tar .; sha256sum layer.tar | cut -d' ' -f1";
    let digest = sh(layer).current_dir(&parts).ok();
    let config = json!({
        "architecture": "amd64",
        "os": "linux",
        "config": {"Cmd": ["/bin/busybox", "sleep", "86400"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", digest.trim())]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [NAME], "Layers": ["layer.tar"]}]);
    write(parts.path().join("config.json"), config.to_string());
    write(parts.path().join("manifest.json"), manifest.to_string());
    let archive = folder.join("busybox.tar");
    sh("tar -cf \"$0\" manifest.json config.json layer.tar").arg(&archive).current_dir(&parts).ok();
    archive
}
