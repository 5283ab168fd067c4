use std::fs;
use std::path::Path;

use rustix::fs::{CWD, Mode, mkfifoat};

use super::*;

fn block(stamp: u64, length: u64) -> Block {
    Block { pool: String::new(), id: 7, stamp, length: Some(length) }
}

fn bytes(length: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..length).map(|_| rng.u8(..)).collect()
}

fn send(writer: &mut Writer, part: std::ops::Range<usize>) -> Result<()> {
    let data = &bytes(part.end)[part.start..];
    let sums: Vec<u8> = Scheme::DEFAULT.sums(data).flatten().collect();
    writer.write(part.start as u64, data, &sums, Scheme::DEFAULT)
}

fn contents(volume: &Volume) -> Result<Vec<u8>> {
    let (mut reader, mut all) = (volume.read(&block(1, 0))?, Vec::new());
    for piece in reader.pieces(0..reader.length) {
        all.extend(reader.read(piece)?.1);
    }
    Ok(all)
}

fn alter_data(root: &Path, alter: impl FnOnce(&mut Vec<u8>)) {
    let mut data = fs::read(root.join("07/7")).unwrap();
    alter(&mut data);
    fs::write(root.join("07/7"), data).unwrap();
}

#[test]
fn repeated_chunks_an_append_and_a_truncation_leave_the_right_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let volume = Volume::open(folder.path()).unwrap();
    let mut writer = volume.create(&block(1, 0), Scheme::DEFAULT).unwrap();
    for part in [0..700, 512..900, 0..100, 512..1300] {
        send(&mut writer, part).unwrap();
    }
    assert!(send(&mut writer, 1301..1400).is_err());
    writer.finish().unwrap();

    let mut writer = volume.reopen(&block(1, 0), 2, 1300..=1300).unwrap();
    [1300..1536, 1536..300_000].into_iter().for_each(|part| send(&mut writer, part).unwrap());
    writer.finish().unwrap();
    assert_eq!(contents(&volume), Ok(bytes(300_000)));

    volume.update_replica(&block(2, 140_001), 3).unwrap();
    assert_eq!(contents(&Volume::open(folder.path()).unwrap()), Ok(bytes(140_001)));
    assert_eq!(volume.used(), 140_001);
}

#[test]
fn a_restart_keeps_what_was_written_and_a_power_cut_what_was_synced() {
    let folder = tempfile::tempdir().unwrap();
    let volume = Volume::open(folder.path()).unwrap();
    let mut writer = volume.create(&block(1, 0), Scheme::DEFAULT).unwrap();
    send(&mut writer, 0..600).unwrap();
    writer.sync().unwrap();
    send(&mut writer, 512..800).unwrap();
    assert_eq!(contents(&Volume::open(folder.path()).unwrap()), Ok(bytes(800)));

    // The newer checksum has reached the disk, and its data has not.
    alter_data(folder.path(), |data| data.truncate(600));
    assert_eq!(contents(&Volume::open(folder.path()).unwrap()), Ok(bytes(600)));

    alter_data(folder.path(), |data| data[5] ^= 1);
    assert_eq!(Volume::open(folder.path()).unwrap().init_recovery(7, 2).state(), State::Corrupt);
}

#[test]
fn a_transient_read_error_fails_the_start_and_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let volume = Volume::open(folder.path()).unwrap();
    let mut writer = volume.create(&block(1, 0), Scheme::DEFAULT).unwrap();
    send(&mut writer, 0..600).unwrap();

    // A FIFO can be opened, but not read at an offset.
    let [data, aside] = ["07/7", "aside"].map(|name| folder.path().join(name));
    fs::rename(&data, &aside).unwrap();
    mkfifoat(CWD, &data, Mode::RWXU).unwrap();
    assert!(Volume::open(folder.path()).is_err());
    fs::rename(&aside, &data).unwrap();
    assert_eq!(contents(&Volume::open(folder.path()).unwrap()), Ok(bytes(600)));
}

#[test]
fn a_replica_under_recovery_takes_nothing_from_its_old_writer() {
    let folder = tempfile::tempdir().unwrap();
    let volume = Volume::open(folder.path()).unwrap();
    let mut writer = volume.create(&block(1, 0), Scheme::DEFAULT).unwrap();
    send(&mut writer, 0..100).unwrap();
    assert_eq!(volume.init_recovery(7, 5).length, 100);
    assert!(send(&mut writer, 0..200).is_err() && writer.finish().is_err());
    assert!(volume.reopen(&block(1, 0), 4, 0..=100).is_err());
    assert!(volume.update_replica(&block(1, 100), 5).is_ok());
}

#[test]
fn a_corrupt_replica_is_not_used_and_only_a_whole_copy_replaces_it() {
    let folder = tempfile::tempdir().unwrap();
    let copy = |volume: &Volume, is_whole| {
        let mut writer = volume.begin_copy(&block(1, 0), 700, Scheme::DEFAULT)?;
        send(&mut writer, 0..700)?;
        if is_whole { writer.finish().map(drop) } else { Ok(()) }
    };
    let volume = Volume::open(folder.path()).unwrap();
    copy(&volume, true).unwrap();
    assert!(copy(&volume, true).is_err());
    alter_data(folder.path(), |data| data[699] ^= 1);
    assert!(volume.reopen(&block(1, 0), 2, 700..=700).is_err());
    assert!(contents(&volume).is_err());

    copy(&volume, false).unwrap();
    let volume = Volume::open(folder.path()).unwrap();
    assert_eq!(volume.init_recovery(7, 0).state(), State::Corrupt);
    assert_eq!(fs::read(folder.path().join("07/7")).unwrap()[..699], bytes(699));
    copy(&volume, true).unwrap();
    assert_eq!(contents(&volume), Ok(bytes(700)));
}

#[test]
fn a_lost_header_empties_only_a_replica_that_was_never_synced() {
    for (is_synced, sums, state, kept) in
        [(false, "07/7_1.new", State::Open, 0), (true, "07/7_1.open", State::Corrupt, 600)]
    {
        let folder = tempfile::tempdir().unwrap();
        let volume = Volume::open(folder.path()).unwrap();
        let mut writer = volume.create(&block(1, 0), Scheme::DEFAULT).unwrap();
        send(&mut writer, 0..600).unwrap();
        is_synced.then(|| writer.sync().unwrap());
        fs::write(folder.path().join(sums), [0; 48]).unwrap();
        assert_eq!(Volume::open(folder.path()).unwrap().init_recovery(7, 2).state(), state);
        assert_eq!(fs::read(folder.path().join("07/7")).unwrap(), bytes(kept));
    }
}

#[test]
fn no_bit_flip_and_no_truncation_of_either_file_gives_other_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let volume = Volume::open(folder.path()).unwrap();
    let mut writer = volume.create(&block(1, 0), Scheme::DEFAULT).unwrap();
    send(&mut writer, 0..3000).unwrap();
    writer.finish().unwrap();
    let name = Name { block: 7, stamp: 1, phase: Phase::Finished };
    for file in [name.data(folder.path()), name.sums(folder.path())] {
        let intact = fs::read(&file).unwrap();
        for damaged in tenantry_service::damage::variants(&intact, 1000) {
            fs::write(&file, damaged).unwrap();
            let read = reader::Snapshot::take(&volume, &Replica::new(name, 3000))
                .and_then(|mut snapshot| Ok(snapshot.read(0..3000)?.1.to_vec()));
            match read {
                Ok(found) => assert!(found == bytes(3000)),
                Err(why) => assert_eq!(why.kind, Kind::Checksum),
            }
        }
        fs::write(&file, intact).unwrap();
    }
}
