//! Opening a file in a folder whose contents a tenant controls.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};

use rustix::fs::{Mode, OFlags, openat};
use rustix::io::Errno;

/// Opens `path` in `folder` for reading, through no link, no `..` and no other file system. It goes
/// name by name, since `RestrictSUIDSGID` in the systemd unit makes `openat2` fail.
pub fn open_beneath(folder: &Path, path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = File::open(folder)?;
    let device = folder.metadata()?.dev();
    path.components().try_fold(folder, |parent, component| {
        let Component::Normal(name) = component else { return Err(Errno::XDEV.into()) };
        let file = File::from(openat(parent, name, flags, Mode::empty())?);
        if file.metadata()?.dev() == device { Ok(file) } else { Err(Errno::XDEV.into()) }
    })
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_plain_names_on_one_file_system_lead_to_a_file() {
        let folder = tempfile::tempdir().unwrap();
        let inside = |path| folder.path().join(path);
        fs::create_dir(inside("output")).unwrap();
        fs::write(inside("output/file"), "text").unwrap();
        symlink("output", inside("link")).unwrap();
        symlink("file", inside("output/link")).unwrap();
        let open = |path: &Path| open_beneath(folder.path(), path);

        assert_eq!(io::read_to_string(open("output/file".as_ref()).unwrap()).unwrap(), "text");
        for path in ["link/file", "output/link", "output/../output/file"] {
            assert!(open(path.as_ref()).is_err(), "{path}");
        }
        assert!(open(&inside("output/file")).is_err());
        assert!(open_beneath("/".as_ref(), "proc/version".as_ref()).is_err());
    }
}
