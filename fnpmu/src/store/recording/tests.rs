use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use tempfile::TempDir;

use super::codec::{Decoder, Encoder, MAX_BYTES};
use super::frame::{Frame, Kind, SIGNATURE};
use super::*;
use crate::model::{Snapshot, sample};

fn scratch() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("run.fnpmu");
    (folder, path)
}

fn record(path: &Path, snapshots: &[Snapshot]) {
    let mut recorder = Recorder::open(path, None, crate::store::Readers::Anyone).unwrap();
    for snapshot in snapshots {
        recorder.append(snapshot).unwrap();
    }
}

fn read(path: &Path) -> Vec<Snapshot> {
    let mut recording = Recording::open(path).unwrap();
    (0..recording.count())
        .map(|index| recording.snapshot(index).unwrap())
        .collect()
}

fn refusal(path: &Path) -> String {
    format!("{:#}", Recording::open(path).err().unwrap())
}

/// One function, with 100 calls a second of 7 faults each.
fn small(seconds: u64) -> Snapshot {
    let function = sample::function("f", 100 * seconds, 900, &[("page-faults", 7)]);
    sample::snapshot(seconds, &["page-faults"], vec![function])
}

fn series(seconds: std::ops::RangeInclusive<u64>) -> Vec<Snapshot> {
    seconds.map(small).collect()
}

#[test]
fn snapshots_come_back_whole_while_functions_come_go_and_move() {
    let (_folder, path) = scratch();
    let mut snapshots: Vec<_> = (1..7).map(sample::server).collect();
    snapshots[2].functions.reverse();
    snapshots[3].functions.remove(1);
    snapshots[4].functions[0].calls = u64::MAX;
    snapshots[5].functions[0].calls = 1 << 63;
    snapshots.extend([sample::hostile(1), sample::hostile(2), Snapshot::default()]);
    snapshots[7].host.name = "\u{1}\u{2}\n".into();
    record(&path, &snapshots);
    assert_eq!(read(&path), snapshots);
}

#[test]
fn any_snapshot_is_reached_from_any_other() {
    let (_folder, path) = scratch();
    let snapshots = series(1..=300);
    snapshots.chunks(23).for_each(|part| record(&path, part));
    let mut recording = Recording::open(&path).unwrap();
    assert_eq!((recording.count(), recording.damage()), (300, None));
    for index in (270..300).rev().chain((0..60).map(|step| step * 137 % 300)) {
        assert_eq!(recording.snapshot(index).unwrap(), snapshots[index]);
        let stamp = recording.stamp(299 - index).unwrap();
        assert_eq!(stamp.elapsed_ns, snapshots[299 - index].elapsed_ns);
    }
    assert!(recording.snapshot(300).is_err());
}

#[test]
fn a_file_cut_at_any_byte_opens_and_takes_more() {
    let (_folder, path) = scratch();
    let (first, more) = (series(1..=3), series(4..=5));
    let mut recorder = Recorder::open(&path, None, crate::store::Readers::Anyone).unwrap();
    let ends: Vec<usize> = first
        .iter()
        .map(|snapshot| {
            recorder.append(snapshot).unwrap();
            path.metadata().unwrap().len() as usize
        })
        .collect();
    drop(recorder);
    let bytes = fs::read(&path).unwrap();
    for length in (0..bytes.len()).filter(|at| *at < 60 || *at + 5 > ends[0]) {
        let path = path.with_extension(length.to_string());
        fs::write(&path, &bytes[..length]).unwrap();
        let whole = &first[..ends.iter().filter(|end| **end <= length).count()];
        if whole.is_empty() {
            assert!(refusal(&path).contains("no whole interval"));
        } else {
            assert_eq!(read(&path), whole);
            let damage = Recording::open(&path).unwrap().damage();
            assert_eq!(damage.is_none(), ends.contains(&length));
        }
        record(&path, &more);
        assert_eq!(read(&path), [whole, &more].concat(), "cut at {length}");
    }
}

#[test]
fn damage_in_the_middle_costs_only_the_snapshots_up_to_the_next_key_frame() {
    let (_folder, path) = scratch();
    let snapshots = series(1..=200);
    record(&path, &snapshots);
    let mut bytes = fs::read(&path).unwrap();
    let offset = bytes.len() / 10;
    bytes[offset] ^= 0x10;
    fs::write(&path, bytes).unwrap();
    let kept = read(&path);
    assert!((72..200).contains(&kept.len()), "{}", kept.len());
    assert!(kept.iter().all(|snapshot| snapshots.contains(snapshot)));
    assert_eq!(kept.last(), snapshots.last());
}

#[test]
fn other_files_and_newer_formats_are_refused_and_left_alone() {
    let (_folder, path) = scratch();
    for (content, why) in [
        ("precious\n", "not a recording"),
        ("fnpmu recording 2\n...", "format 2"),
        ("fnpmu recording 10\n...", "upgrade"),
    ] {
        fs::write(&path, content).unwrap();
        assert!(refusal(&path).contains(why));
        assert!(
            format!(
                "{:#}",
                Recorder::open(&path, None, crate::store::Readers::Anyone)
                    .err()
                    .unwrap()
            )
            .contains(why)
        );
        assert_eq!(fs::read_to_string(&path).unwrap(), content);
    }
}

#[test]
fn a_file_has_one_recorder_at_a_time() {
    let (_folder, path) = scratch();
    let _first = Recorder::open(&path, None, crate::store::Readers::Anyone).unwrap();
    let second = Recorder::open(&path, None, crate::store::Readers::Anyone)
        .err()
        .unwrap();
    assert!(format!("{second:#}").contains("another fnpmu"));
}

#[test]
fn later_fields_and_kinds_of_frame_are_ignored() {
    let (_folder, path) = scratch();
    let (mut bytes, mut encoder) = (SIGNATURE.to_vec(), Encoder::default());
    for snapshot in series(1..=2) {
        let mut value = serde_json::to_value(&snapshot).unwrap();
        value["later"] = serde_json::json!([{"a": -1}, 2.5]);
        value["functions"][0]["later"] = snapshot.elapsed_ns.into();
        let stamp = Encoder::default().encode(&snapshot).unwrap().stamp;
        let frame = encoder.encode_value(&value, stamp).unwrap().to_bytes();
        let mut unknown = frame.clone();
        unknown[4] = 9;
        let crc = crc32fast::hash(&unknown[..32]);
        unknown[32..36].copy_from_slice(&crc.to_le_bytes());
        bytes.extend([unknown, frame].concat());
    }
    fs::write(&path, bytes).unwrap();
    assert_eq!(read(&path), series(1..=2));
    assert_eq!(Recording::open(&path).unwrap().damage(), None);
}

#[test]
fn rotated_files_stand_alone_and_only_recordings_are_removed() {
    let (folder, path) = scratch();
    let numbered = |number: u32| folder.path().join(format!("run.fnpmu.{number:06}"));
    fs::write(numbered(1), "precious").unwrap();
    let rotation = Rotation {
        max_bytes: 1,
        keep: Some(2),
    };
    let mut recorder =
        Recorder::open(&path, Some(rotation), crate::store::Readers::Anyone).unwrap();
    for snapshot in series(1..=5) {
        recorder.append(&snapshot).unwrap();
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4);
    assert_eq!(fs::read(numbered(1)).unwrap(), b"precious");
    for (file, first) in [(numbered(4), 2), (numbered(5), 3), (path, 4)] {
        assert_eq!(read(&file), series(first..=first + 1));
        assert!(Recording::open(&file).unwrap().stamp(0).unwrap().baseline);
    }
}

#[test]
fn rotation_removes_no_copy_and_keeps_the_mode_through_a_link_and_a_restart() {
    let (folder, path) = scratch();
    let named = |end: &str| folder.path().join(format!("run.fnpmu.{end}"));
    let link = folder.path().join("link");
    std::os::unix::fs::symlink(&path, &link).unwrap();
    let run = |seconds| {
        let (max_bytes, keep) = (1, Some(2));
        let mut recorder = Recorder::open(
            &link,
            Some(Rotation { max_bytes, keep }),
            crate::store::Readers::Anyone,
        )
        .unwrap();
        (series(seconds).iter()).for_each(|it| recorder.append(it).unwrap());
    };
    run(1..=3);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    let copies = ["20251230", "20251231", "251231", "000003"];
    for copy in copies {
        fs::copy(named("000001"), named(copy)).unwrap();
    }
    // This copy has the name of its original.
    fs::rename(named("000002"), named("saved")).unwrap();
    fs::copy(named("saved"), named("000002")).unwrap();
    run(4..=8);

    let left = fs::read_dir(folder.path()).unwrap();
    let left = BTreeSet::from_iter(left.map(|it| it.unwrap().path()));
    let kept = ["saved", "000002", "000006", "000007"].into_iter();
    let kept = kept.chain(copies).map(named).chain([path.clone(), link]);
    assert_eq!(left, kept.collect());
    for file in [path, named("000007")] {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(Recording::open(&file).unwrap().damage(), None);
    }
}

/// The calls of the one function, the seconds and the runs that a period reports.
fn summary(path: &Path, from: Option<Moment>, to: Option<Moment>) -> (u64, f64, u64) {
    let period = Period::select(Recording::open(path).unwrap(), from, to);
    let report = period.unwrap().report().unwrap();
    let (function, faults) = (&report.functions[0], "page-faults");
    assert_eq!(
        function.costs.events[faults].corrected,
        Some(7 * function.calls)
    );
    (function.calls, report.duration_seconds, report.runs)
}

const SECOND: u64 = 1_000_000_000;

#[test]
fn a_period_sums_the_intervals_of_its_range_across_runs() {
    let (_folder, path) = scratch();
    record(&path, &series(1..=100));
    let mut later = series(1..=10);
    for snapshot in &mut later {
        snapshot.started_unix_ns += 1000 * SECOND;
    }
    record(&path, &later);
    let after = |seconds| Some(Moment::AfterStart(seconds * SECOND));
    assert_eq!(summary(&path, None, None), (11_000, 110.0, 2));
    assert_eq!(summary(&path, after(20), after(25)), (500, 5.0, 1));
    let end = Some(Moment::BeforeEnd(8 * SECOND));
    assert_eq!(summary(&path, after(97), end), (500, 5.0, 2));
    let unix = Some(Moment::Unix(later[0].started_unix_ns));
    assert_eq!(summary(&path, unix, None), (1000, 10.0, 1));

    let gap = Period::select(Recording::open(&path).unwrap(), after(200), after(300));
    let error = gap.err().unwrap().to_string();
    assert!(
        error.ends_with("2026-01-01T00:00:00Z to 2026-01-01T00:16:50Z"),
        "{error}"
    );
}

#[test]
fn rotated_files_add_up_apart_and_joined() {
    let (folder, path) = scratch();
    let rotation = Rotation {
        max_bytes: 1200,
        keep: None,
    };
    let mut recorder =
        Recorder::open(&path, Some(rotation), crate::store::Readers::Anyone).unwrap();
    for snapshot in series(1..=40) {
        recorder.append(&snapshot).unwrap();
    }
    let entries = fs::read_dir(folder.path()).unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files.rotate_left(1);
    assert!(files.len() > 2);
    let calls = |file: &PathBuf| summary(file, None, None).0;
    assert_eq!(files.iter().map(calls).sum::<u64>(), 4000);

    let joined = folder.path().join("joined");
    let mut parts: Vec<_> = files.iter().map(|file| fs::read(file).unwrap()).collect();
    fs::write(&joined, parts.concat()).unwrap();
    assert_eq!(summary(&joined, None, None), (4000, 40.0, 1));
    parts.remove(1);
    fs::write(&joined, parts.concat()).unwrap();
    assert_eq!(calls(&joined), 4000 - calls(&files[1]));
}

#[test]
fn recent_history_keeps_to_its_size_and_reports_only_what_it_kept() {
    let (_folder, path) = scratch();
    for max_bytes in [1, 8000] {
        let mut recent = RecentSnapshots::new(max_bytes);
        for snapshot in series(1..=150) {
            recent.push(&snapshot).unwrap();
        }
        recent.write(fs::File::create(&path).unwrap()).unwrap();
        let kept = read(&path);
        let intervals = kept.len() as u64 - 1;
        assert_eq!(kept, series(150 - intervals..=150));
        assert_eq!(summary(&path, None, None).0, 100 * intervals);
        assert!(intervals == 1 || path.metadata().unwrap().len() <= max_bytes as u64);
        assert_eq!(intervals > 10, max_bytes > 1);
    }
}

fn key_frame(payload: Vec<u8>) -> Frame {
    Frame {
        kind: Kind::Key,
        stamp: FrameTime::default(),
        payload,
    }
}

fn deflated(bytes: &[u8]) -> Vec<u8> {
    let mut deflate = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
    deflate.write_all(bytes).unwrap();
    deflate.finish().unwrap()
}

#[test]
fn a_small_payload_cannot_claim_much_memory() {
    // 2 MiB of text that is all placeholders, and one code that asks for it.
    let mut bytes = vec![0x80, 0x80, 0x80, 1, 1];
    bytes.extend(vec![1; MAX_BYTES / 8]);
    bytes.push(0);
    let error = Decoder::default().apply(&key_frame(deflated(&bytes)));
    assert!(error.unwrap_err().to_string().contains("takes more than"));
}

#[test]
fn headers_that_all_claim_the_same_bytes_are_refused() {
    let (_folder, path) = scratch();
    let header = &key_frame(vec![7; 100_000]).to_bytes()[..36];
    fs::write(&path, [SIGNATURE, &header.repeat(10_000)].concat()).unwrap();
    assert!(refusal(&path).contains("damaged throughout"));
}

proptest! {
    #![proptest_config(crate::seeded::config(256))]

    /// The checksums would hide these changes from the decoder, so they are made behind them.
    #[test]
    fn a_changed_payload_never_panics(changes: Vec<(prop::sample::Index, u8)>, which in 0..2_usize) {
        let mut encoder = Encoder::default();
        let mut frames = [1, 2].map(|seconds| encoder.encode(&small(seconds)).unwrap());
        let mut inflate = flate2::write::DeflateDecoder::new(Vec::new());
        inflate.write_all(&frames[which].payload).unwrap();
        let mut bytes = inflate.finish().unwrap();
        for (offset, byte) in changes.iter().take(3) {
            *offset.get_mut(&mut bytes) = *byte;
        }
        frames[which].payload = deflated(&bytes);
        let mut decoder = Decoder::default();
        let applied = frames.iter().try_for_each(|frame| decoder.apply(frame));
        let decoded = applied.and_then(|()| decoder.snapshot());
        prop_assert!(decoded.is_ok() || !changes.is_empty());
    }
}
