use super::reader::Error;
use super::*;
use crate::activity::*;
use crate::analysis::{Destinations, Settings};
use crate::observe::values::Values;
use crate::report::fixture::{Buffer, Program, checked_in};

mod every_variant;

const HEADER: usize = MAGIC.len() + size_of::<Sealed>();

/// A block for each chunk.
pub fn encode<'a>(chunks: impl IntoIterator<Item = &'a [Activity]>) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, Contents::default()).unwrap();
    for chunk in chunks {
        chunk.iter().for_each(|activity| writer.write(activity).unwrap());
        writer.flush().unwrap();
    }
    writer.finish().unwrap();
    file
}

pub fn decode(file: &[u8]) -> (Vec<Activity>, Result<Ending, Error>) {
    let mut all = Vec::new();
    let ending = Reader::new(file).and_then(|mut reader| {
        loop {
            if let Some(ending) = reader.next_block(|activity| all.push(activity.clone()))? {
                return Ok(ending);
            }
        }
    });
    (all, ending)
}

fn message(file: &[u8]) -> String {
    decode(file).1.unwrap_err().to_string()
}

/// A file whose checksums are right, around any bytes.
fn around(block: &[u8]) -> Vec<u8> {
    let packed = lz4_flex::block::compress(block);
    let header = seal([packed.len() as u32, block.len() as u32, crc32fast::hash(&packed)]);
    [&encode([])[..HEADER], &header, &packed, &seal([0; 3])].concat()
}

/// The unpacked bytes of a file's first block.
fn first_block(file: &[u8]) -> Vec<u8> {
    let [packed, len, _] = unseal(file[HEADER..].first_chunk().unwrap()).unwrap();
    lz4_flex::block::decompress(&file[HEADER + 16..][..packed as usize], len as usize).unwrap()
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
    let pinned = checked_in("encoding-v1.txt", listing.as_bytes());
    assert_eq!(listing, String::from_utf8(pinned).unwrap(), "old recordings would be misread");
}

#[test]
fn what_is_written_is_read_back_across_blocks() {
    let mut activities = Program::tour("").activities;
    activities.extend(every_variant::activities().into_iter().map(|(_, activity)| activity));
    let mut many: Vec<_> = activities.iter().cycle().take(30_000).cloned().collect();
    (many[5].time, many[6].time) = (u64::MAX, 0);
    let file = encode([&many[..]]);
    let (read, ending) = decode(&file);
    assert_eq!(ending.unwrap(), Ending::Whole);
    assert!(read == many);
    assert!(first_block(&file).len() < 2 * BLOCK_BYTES, "blocks are closed as they fill");
}

#[test]
fn the_contents_are_kept() {
    let (mut file, contents) = (Vec::new(), Contents { latency_only: true });
    Writer::new(&mut file, contents).unwrap().finish().unwrap();
    assert_eq!(Reader::new(&file[..]).unwrap().contents(), contents);
}

#[test]
fn a_cut_anywhere_gives_the_whole_blocks_before_it() {
    let activities = Program::new().race(0x1000).activities.clone();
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
            let whole_blocks = encode(read.chunks(4)).len() - size_of::<Sealed>();
            assert_eq!(offset as usize, whole_blocks);
        }
    }
    assert_eq!(decode(&file[..file.len() - 1]).0, activities);
}

#[test]
fn any_flipped_bit_is_an_error() {
    let activities = Program::new().race(0x1000).activities.clone();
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
    let file = encode([&Program::new().activities[..]]);
    assert_eq!(message(b""), "it is empty");
    assert!(message(b"{\"schema\": 1}").contains("not a recording"));
    assert!(message(&file[..20]).contains("cut short within its header"));
    assert!(message(&[&MAGIC[..], &seal([2, 0, 0])].concat()).contains("version 2"));
    assert!(message(&[&file[..], b"x"].concat()).contains("follows the end"));
    assert!(message(&around(&[0, 1, 1, 0, 120])).contains("does not know"));
    let greedy = [&file[..HEADER], &seal([8, 1 << 26, 0])].concat();
    assert_eq!(message(&greedy), "it is corrupt at byte 28: a block has an impossible size");
}

/// Damage inside a block whose checksums are then made right, as an attacker would.
#[test]
fn no_mutation_panics_the_reader_or_the_analysis() {
    let rounds = std::env::var("NPUSAN_FUZZ_ROUNDS").map_or(400, |text| text.parse().unwrap());
    let mut seed = Program::tour("").activities;
    seed.retain(|a| !matches!(a.kind, Kind::Timing(Timing { duration_ns: 3100..38_000, .. })));
    let variants = every_variant::activities();
    let mut analysed = 0;
    for round in 0..rounds {
        let mut rng = fastrand::Rng::with_seed(round);
        let mut activities = seed.clone();
        for _ in 0..rng.usize(..12) {
            let at = rng.usize(..activities.len());
            let other = match rng.bool() {
                true => activities.remove(at),
                false => Activity {
                    kind: rng.choice(&variants).unwrap().1.kind.clone(),
                    ..activities[at]
                },
            };
            activities.insert(rng.usize(..=activities.len()), other);
        }
        let mut program = Program::default();
        for activity in activities {
            program.activities.extend(match rng.u8(..24) {
                0 => decode(&around(&mutated(&activity, &mut rng))).0,
                _ => vec![activity],
            });
        }
        analysed += program.activities.len();
        let sink = || Buffer::default().output();
        let to = Destinations {
            json: sink(),
            json_lines: sink(),
            html: sink(),
            timeline: sink(),
            record: sink(),
            gen_suppressions: sink(),
            hdr_log: sink(),
        };
        let values = Some(Values::new(None));
        let settings = Settings { check_live: rng.bool(), values, ..Settings::default() };
        program.analyse(settings, to).0.finish().unwrap();
    }
    assert!(analysed as u64 > rounds * 100, "the mutants must reach the analysis");
}

fn mutated(activity: &Activity, rng: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = first_block(&encode([std::slice::from_ref(activity)]));
    let at = rng.usize(..bytes.len());
    // Numbers are variable in length, so one can be swapped for the largest of its type.
    let end = at + bytes[at..].iter().take_while(|&&byte| byte >= 0x80).count() + 1;
    let number = at..end.min(bytes.len());
    match rng.u8(..5) {
        0 => _ = bytes.splice(number, [0xff; 9].into_iter().chain([1])),
        1 => _ = bytes.splice(number, [0xff; 4].into_iter().chain([0xf])),
        2 => _ = bytes.splice(number, [rng.u8(..4)]),
        3 => bytes[at] ^= 1 << rng.u8(..8),
        _ => bytes[at] = rng.u8(..),
    }
    bytes
}
