//! Recordings made and taken apart by hand, following the layout that the docs give.

use npusan_activity::Activity;
use npusan_activity::recording::{Contents, Ending, Error, Reader, Writer};

pub const MAGIC: &[u8] = b"\x89npusan\0\r\n\x1a\n";
/// The length of three numbers and their checksum.
pub const SEAL: usize = 16;
pub const HEADER: usize = MAGIC.len() + SEAL;

pub fn seal(numbers: [u32; 3]) -> Vec<u8> {
    let numbers = numbers.map(u32::to_le_bytes).concat();
    [&numbers[..], &crc32fast::hash(&numbers).to_le_bytes()].concat()
}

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
            if let Some(ending) = reader.next_block(|activity| all.push(activity))? {
                return Ok(ending);
            }
        }
    });
    (all, ending)
}

/// A file whose checksums are right, around any bytes.
pub fn around(block: &[u8]) -> Vec<u8> {
    let packed = lz4_flex::block::compress(block);
    let header = seal([packed.len() as u32, block.len() as u32, crc32fast::hash(&packed)]);
    [&encode([])[..HEADER], &header, &packed, &seal([0; 3])].concat()
}

/// The unpacked bytes of a file's first block.
pub fn first_block(file: &[u8]) -> Vec<u8> {
    let [packed, len] = [0, 1].map(|at| u32::from_le_bytes(file[HEADER..].as_chunks().0[at]));
    lz4_flex::block::decompress(&file[HEADER + SEAL..][..packed as usize], len as usize).unwrap()
}
