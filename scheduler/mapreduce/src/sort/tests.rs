use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use parking_lot::Mutex;

use super::*;
use crate::config::JobConfig;
use crate::{Plan, Records, Settings};

fn config(buffer_bytes: usize, reduces: u32) -> JobConfig {
    JobConfig {
        buffer_bytes,
        reduces,
        merge_factor: 3,
        ..JobConfig::of(&Settings::default()).unwrap()
    }
}

#[test]
fn any_number_of_spills_and_maps_gives_a_stable_sort() {
    let folder = tempfile::tempdir().unwrap();
    let disk = Disk { folder: folder.path().into(), permit: &|_| () };
    let mut most_spills = 0;
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let plan = if seed % 2 == 0 {
            Plan::default()
        } else {
            Plan::default().sorted_by(|a, b| b.len().cmp(&a.len()))
        };
        let config = config(random.usize(300..5000), random.u32(1..4));
        let (mut all, mut outputs) = (Vec::new(), Vec::new());
        for map in 0..random.u32(1..6) {
            let produce = |sink: &mut dyn crate::format::Sink| {
                (0..random.usize(..200)).try_for_each(|_| {
                    let key: Vec<u8> = (0..[0, 1, 2, 9, 200][random.usize(..5)])
                        .map(|at| random.u8(..2) * u8::from(at % 8 == 0))
                        .collect();
                    let value = all.len().to_string().repeat(random.usize(..2)).into_bytes();
                    all.push((key.clone(), value.clone()));
                    sink.put(&key, &value)
                })
            };
            let (run, spills) = sort(map, (&plan, &config, &disk), None, produce).unwrap();
            most_spills = most_spills.max(spills);
            outputs.push(run);
        }
        random.shuffle(&mut outputs);
        let outputs = merge_down(outputs, 2, config.reduces, &plan, &disk).unwrap();
        all.sort_by(|a, b| plan.compare(&a.0, &b.0));
        for partition in 0..config.reduces {
            let mut merge = Merge::of_runs(&plan, &outputs, partition).unwrap();
            let seen = std::iter::from_fn(|| {
                merge.next().unwrap().map(|(key, value)| (key.to_vec(), value.to_vec()))
            });
            let own = all
                .iter()
                .filter(|(key, _)| plan.partitioner.partition(key, config.reduces) == partition);
            assert!(seen.eq(own.cloned()), "seed {seed}");
        }
    }
    assert!(most_spills > 9, "no merge had several rounds");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn the_map_goes_on_during_a_spill_until_the_buffer_is_full() {
    let (folder, put) = (tempfile::tempdir().unwrap(), AtomicUsize::new(0));
    let (when_full, is_full) = mpsc::channel();
    let (is_full, seen) = (Mutex::new(is_full), Mutex::new(Vec::new()));
    let permit = |_| {
        if is_full.lock().recv_timeout(Duration::from_secs(20)).is_ok() {
            std::thread::sleep(Duration::from_millis(50));
            seen.lock().push(put.load(Ordering::Relaxed));
        }
    };
    let disk = Disk { folder: folder.path().into(), permit: &permit };
    // Each record takes a hundredth of the buffer. In a job's own order, no repeats are looked for.
    sort(
        0,
        (&Plan::default().sorted_by(|a, b| a.cmp(b)), &config(10_000, 1), &disk),
        None,
        |sink| {
            let when_full = when_full;
            (1..=110).try_for_each(|count| {
                sink.put(b"k", &[0; 75])?;
                put.store(count, Ordering::Relaxed);
                (count == 100).then(|| when_full.send(()));
                Ok(())
            })
        },
    )
    .unwrap();
    assert_eq!(*seen.lock(), [100]);
}

#[test]
fn a_flipped_bit_in_a_spill_is_found() {
    let folder = tempfile::tempdir().unwrap();
    let (disk, plan) = (Disk { folder: folder.path().into(), permit: &|_| () }, Plan::default());
    let (run, _) =
        sort(0, (&plan, &config(1000, 1), &disk), None, |sink| sink.put(b"k", b"v")).unwrap();
    let file = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let mut bytes = std::fs::read(&file).unwrap();
    let segment = Segment::decode(bytes.first_chunk().unwrap()).unwrap();
    Run::in_place(&file, segment, drop).unwrap();
    assert!(file.exists());
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&file, bytes).unwrap();
    assert!(Run::in_place(&file, segment, drop).is_err());
    let why = merge::merge_runs(&[run], 1, &plan, &disk).err().unwrap();
    assert!(why.to_string().contains("checksum"), "{why}");
}
