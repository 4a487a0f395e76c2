//! The file format: what is written is read back, and damage is never taken for data.

use npusan_activity::recording::{Contents, Ending, Merger, Reader, Writer};
use npusan_activity::{Activity, Kind, NameId};
use npusan_testing::recording::{HEADER, MAGIC, SEAL, around, decode, encode, first_block, seal};
use npusan_testing::{checked_in, every_variant};

fn sample() -> Vec<Activity> {
    every_variant::activities().into_iter().map(|(_, activity)| activity).collect()
}

fn message(file: &[u8]) -> String {
    decode(file).1.unwrap_err().to_string()
}

#[test]
fn the_encoding_of_version_1_is_fixed() {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let mut listing = format!("{} header\n", hex(&encode([])[..HEADER]));
    for (name, activity) in every_variant::activities() {
        let block = first_block(&encode([std::slice::from_ref(&activity)]));
        assert_eq!(decode(&around(&block)).0, [activity]);
        listing += &format!("{} {name}\n", hex(&block));
    }
    // A released fixture is never written again, so later variants are pinned in a second file.
    let released = include_str!("../../../../tests/fixtures/encoding-v1.txt");
    let (old, added): (Vec<_>, Vec<_>) =
        listing.split_inclusive('\n').partition(|line| released.contains(line));
    assert_eq!(old.concat(), released, "old recordings would be misread");
    let pinned = checked_in("encoding-v1-additions.txt", added.concat().as_bytes());
    assert_eq!(added.concat(), String::from_utf8(pinned).unwrap());
}

#[test]
fn what_is_written_is_read_back_across_blocks() {
    let activities = sample();
    let mut many: Vec<_> = activities.iter().cycle().take(30_000).cloned().collect();
    (many[5].time, many[6].time) = (u64::MAX, 0);
    let file = encode([&many[..]]);
    let (read, ending) = decode(&file);
    assert_eq!(ending.unwrap(), Ending::Whole);
    assert!(read == many);
    assert!(first_block(&file).len() < 512 << 10, "blocks are closed as they fill");
}

#[test]
fn merging_renumbers_the_names_of_every_variant() {
    let (mut merger, sample) = (Merger::default(), sample());
    for texts in [100..120, 0..10] {
        merger.next_recording();
        for (id, text) in (1..).zip(texts) {
            let kind = Kind::Name { id: NameId(id), text: text.to_string().into() };
            assert!(merger.merge(&Activity { kind, ..sample[0] }).is_some());
        }
    }
    let uses =
        sample.iter().filter(|it| !matches!(it.kind, Kind::Name { .. } | Kind::Stack { .. }));
    for activity in uses {
        let merged = format!("{:?}", merger.merge(activity).unwrap().kind);
        assert!((1..10).all(|id| !merged.contains(&format!("NameId({id})"))), "{merged}");
    }
}

#[test]
fn the_contents_are_kept() {
    let (mut file, contents) = (Vec::new(), Contents { latency_only: true });
    Writer::new(&mut file, contents).unwrap().finish().unwrap();
    assert_eq!(Reader::new(&file[..]).unwrap().contents(), contents);
}

#[test]
fn a_cut_anywhere_gives_the_whole_blocks_before_it() {
    let activities = sample();
    let file = encode(activities.chunks(4));
    for len in HEADER..file.len() {
        for padding in [0, 4096] {
            let cut = [&file[..len], &vec![0; padding]].concat();
            let (read, ending) = decode(&cut);
            // Zeros may happen to be the very bytes that were cut off.
            if padding > 0 && cut.starts_with(&file) {
                continue;
            }
            let Ok(Ending::CutAt(offset)) = ending else { panic!("{len}+{padding}: {ending:?}") };
            assert_eq!(read, activities[..read.len()]);
            let whole_blocks = encode(read.chunks(4)).len() - SEAL;
            assert_eq!(offset as usize, whole_blocks);
        }
    }
    assert_eq!(decode(&file[..file.len() - 1]).0, activities);
}

#[test]
fn any_flipped_bit_is_an_error() {
    let activities = sample();
    let file = encode(activities.chunks(8));
    for bit in 0..file.len() * 8 {
        let mut damaged = file.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let (read, ending) = decode(&damaged);
        assert!(ending.is_err(), "bit {bit} gave {ending:?}");
        assert_eq!(read, activities[..read.len()]);
    }
}

#[test]
fn each_error_names_its_cause() {
    let file = encode([&sample()[..]]);
    assert_eq!(message(b""), "it is empty");
    assert!(message(b"{\"schema\": 1}").contains("not a recording"));
    assert!(message(&file[..20]).contains("cut short within its header"));
    assert!(message(&[MAGIC, &seal([2, 0, 0])].concat()).contains("version 2"));
    assert!(message(&[&file[..], b"x"].concat()).contains("follows the end"));
    assert!(message(&around(&[0, 1, 1, 0, 120])).contains("does not know"));
    let greedy = [&file[..HEADER], &seal([8, 1 << 26, 0])].concat();
    assert_eq!(message(&greedy), "it is corrupt at byte 28: a block has an impossible size");
}
