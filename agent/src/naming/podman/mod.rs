//! Reads a container's name and labels from the state of root's Podman.
//!
//! Only its database has the labels. That is SQLite since Podman 4.8, and BoltDB before, or on a host
//! that was upgraded.

mod bolt;
mod sqlite;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use serde::Deserialize;

/// Gives a container's JSON.
type Lookup = fn(&File, &str) -> Option<Vec<u8>>;

const DATABASES: [(&str, Lookup); 4] = [
    ("var/lib/containers/storage/db.sql", in_sqlite),
    ("var/lib/containers/storage/libpod/bolt_state.db", in_bolt),
    // With `static_dir` as containers.conf suggests it, and with `transient_store`.
    ("var/lib/containers/storage/libpod/db.sql", in_sqlite),
    ("run/containers/storage/db.sql", in_sqlite),
];

const LISTS: [&str; 2] = [
    "var/lib/containers/storage/overlay-containers/containers.json",
    "var/lib/containers/storage/overlay-containers/volatile-containers.json",
];

/// A part of what Podman calls a container's config.
#[derive(Debug, Deserialize)]
pub struct Config {
    id: String,
    pub name: String,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// A database did not yield its labels, perhaps because Podman was writing.
    #[serde(skip)]
    pub is_partial: bool,
}

#[derive(Deserialize)]
struct Listed {
    id: String,
    #[serde(default)]
    names: Vec<String>,
}

/// From a database, or else only its name from the storage's lists.
pub fn config(root: &Path, id: &str) -> Option<Config> {
    let mut has_database = false;
    for (path, lookup) in DATABASES {
        let Ok(file) = File::open(root.join(path)) else { continue };
        has_database = true;
        let config =
            lookup(&file, id).and_then(|json| serde_json::from_slice::<Config>(&json).ok());
        if let Some(config) = config.filter(|config| config.id == id) {
            return Some(config);
        }
    }
    let list = |path| serde_json::from_slice::<Vec<Listed>>(&fs::read(root.join(path)).ok()?).ok();
    let Listed { id, names } =
        LISTS.into_iter().filter_map(list).flatten().find(|it| it.id == id)?;
    let name = names.into_iter().next()?;
    Some(Config { id, name, labels: BTreeMap::new(), is_partial: has_database })
}

fn in_bolt(file: &File, id: &str) -> Option<Vec<u8>> {
    bolt::get(file, &["ctr", id, "config"])
}

/// The columns are the ID, the name, the pod's ID and the JSON.
fn in_sqlite(file: &File, id: &str) -> Option<Vec<u8>> {
    sqlite::get(file, "ContainerConfig", id)?.into_iter().nth(3)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;
    use std::process::Command;

    use tempfile::TempDir;

    use super::*;

    /// Where each database of `tests/fixtures/make-podman.sh` goes.
    const FIXTURES: [(&str, &str); 2] = [("sqlite", DATABASES[0].0), ("bolt", DATABASES[1].0)];

    /// A root with the database, and `podman ps`'s ID, name and label `number` of each container.
    fn unpack((fixture, path): (&str, &str)) -> (TempDir, Vec<[String; 3]>) {
        let root = tempfile::tempdir().unwrap();
        let archive =
            format!("{}/../tests/fixtures/podman-{fixture}.tar.gz", env!("CARGO_MANIFEST_DIR"));
        let tar = Command::new("tar").args(["-xzf", &archive]).current_dir(&root).status();
        assert!(tar.unwrap().success() && root.path().join(path).exists());
        let listing = fs::read_to_string(root.path().join("containers")).unwrap();
        let words =
            |line: &str| Vec::from_iter(line.split(' ').map(String::from)).try_into().unwrap();
        (root, listing.lines().map(words).collect())
    }

    #[test]
    fn each_container_has_the_name_and_the_label_that_podman_lists() {
        for fixture in FIXTURES {
            let (root, containers) = unpack(fixture);
            assert!(containers.iter().any(|[_, name, _]| name == "renamed"));
            for [id, name, number] in &containers {
                let config = config(root.path(), id).unwrap();
                assert_eq!([&config.name, &config.labels["number"]], [name, number]);
            }
            let removed = fs::read_to_string(root.path().join("removed")).unwrap();
            assert!(config(root.path(), removed.trim()).is_none());
        }
    }

    #[test]
    fn a_container_that_is_only_in_the_list_is_partial_if_there_is_a_database() {
        let (root, _) = unpack(FIXTURES[0]);
        let list = root.path().join(LISTS[0]);
        fs::create_dir_all(list.parent().unwrap()).unwrap();
        fs::write(list, r#"[{"id": "ff", "names": ["db"]}]"#).unwrap();
        let found = || config(root.path(), "ff").map(|it| (it.name, it.is_partial));
        assert_eq!(found(), Some(("db".into(), true)));
        fs::remove_file(root.path().join(FIXTURES[0].1)).unwrap();
        assert_eq!(found(), Some(("db".into(), false)));
    }

    #[test]
    fn a_damaged_database_never_gives_another_containers_labels() {
        for fixture in FIXTURES {
            let (root, containers) = unpack(fixture);
            let path = root.path().join(fixture.1);
            let (whole, file) =
                (fs::read(&path).unwrap(), File::options().write(true).open(&path).unwrap());
            // The start of a page has its header, and the offsets of what is in it.
            let starts = (0..whole.len()).step_by(4096).flat_map(|page| page..page + 40).step_by(7);
            let mut lost = 0;
            for (at, [id, _, number]) in starts.zip(containers.iter().cycle()) {
                file.write_all_at(&[!whole[at]], at as u64).unwrap();
                match config(root.path(), id) {
                    Some(found) => {
                        assert!(found.labels.get("number").is_none_or(|it| it == number))
                    }
                    None => lost += 1,
                }
                file.write_all_at(&whole[at..=at], at as u64).unwrap();
            }
            assert!(lost > 0, "no damage was in the way of a lookup");
        }
    }
}
