use Mode::{Read, Write};
use npusan_activity::{Block, Gap, GraphId, Origin};

use super::*;
use crate::script::{MAIN, Script, bytes, tensor};

const X: u64 = 0x1000;
const Y: u64 = 0x2000;
const HOST: u64 = 0x9000;

fn floats(items: &[f32]) -> Vec<u8> {
    items.iter().flat_map(|item| item.to_le_bytes()).collect()
}

fn copy_out(start: u64, len: u64) -> [Access; 2] {
    [bytes(Read, start, len), bytes(Write, HOST, len)]
}

fn deliver(script: &mut Script, start: u64, data: Vec<u8>) {
    let source = Span { start, len: data.len() as u64 };
    script.push(Kind::Download(Box::new(Download { source, data })));
}

fn download(script: &mut Script, start: u64, data: Vec<u8>) {
    let (name, accesses) = (script.name("aclrtMemcpy"), copy_out(start, data.len() as u64));
    script.push(Kind::HostAccess { name, accesses: accesses[..].into() });
    deliver(script, start, data);
}

fn summary(script: &Script, dump: Option<PathBuf>) -> Summary {
    let mut values = Values::new(dump);
    let catalog = script.play(|activity, catalog| values.observe(activity, catalog));
    values.settle();
    values.summary(&catalog)
}

fn layouts(script: &Script) -> Vec<Option<(&'static str, Vec<u64>)>> {
    summary(script, None).tensors.into_iter().map(|it| it.dtype.zip(it.shape)).collect()
}

#[test]
fn statistics_leave_out_nan_and_inf_and_keep_integers_exact() {
    let got = Statistics::of(Dtype::Float32, &floats(&[3.0, f32::INFINITY, -4.0, f32::NAN]));
    let (min, max) = (serde_json::Number::from_f64(-4.0), serde_json::Number::from_f64(3.0));
    let (mean, first_non_finite) = (Some(-0.5), Some(1));
    assert_eq!(
        got,
        Some(Statistics { min, max, mean, l2_norm: 5.0, nan: 1, inf: 1, first_non_finite })
    );

    let large = Statistics::of(Dtype::Int64, &(i64::MAX - 1).to_le_bytes()).unwrap();
    assert_eq!(large.max, Some((i64::MAX - 1).into()));
    assert_eq!(Statistics::of(Dtype::Complex64, &floats(&[3.0, 4.0])).unwrap().mean, Some(5.0));
    assert_eq!(Statistics::of(Dtype::Float16, &[1]), Some(Statistics::default()));
}

#[test]
fn a_copy_takes_the_type_of_the_last_access_to_its_bytes() {
    let mut script = Script::new();
    download(&mut script, X, vec![0; 24]);
    script.launch("fill", MAIN, &[tensor(Write, X, Dtype::Float32, &[2, 3])]);
    download(&mut script, X, vec![0; 24]);
    download(&mut script, X + 12, vec![0; 12]);
    download(&mut script, X + 1, vec![0; 4]);
    script.launch("clone", MAIN, &[bytes(Read, X, 24), bytes(Write, Y, 24)]);
    download(&mut script, Y, vec![0; 24]);
    let mut transposed = tensor(Read, X, Dtype::Int16, &[3, 4]);
    transposed.region.dims.reverse();
    script.launch("view", MAIN, &[transposed, tensor(Read, Y, Dtype::Int8, &[4])]);
    download(&mut script, X, vec![0; 24]);
    download(&mut script, Y, vec![0; 24]);
    let span = Span { start: X, len: 512 };
    script.push(Kind::Alloc(Block { span, origin: Origin::Pool { owner: MAIN }, device: None }));
    download(&mut script, X, vec![0; 24]);

    let (matrix, row) = (Some(("float32", vec![2, 3])), Some(("float32", vec![3])));
    let view = Some(("int16", vec![3, 4]));
    assert_eq!(layouts(&script), [None, matrix.clone(), row, None, matrix, view, None, None]);
}

#[test]
fn a_copy_with_no_place_in_the_program_has_no_type() {
    let mut script = Script::new();
    script.launch("fill", MAIN, &[tensor(Write, X, Dtype::Float32, &[1])]);
    deliver(&mut script, X, vec![0; 4]);
    assert_eq!(layouts(&script), [None]);
}

#[test]
fn calls_are_numbered_by_annotation_or_else_by_line() {
    let mut script = Script::new();
    for _ in 0..2 {
        download(script.at(7), X, vec![0]);
        script.range("logits", |script| download(script.at(8), X, vec![0]));
    }
    let tensors = summary(&script, None).tensors;
    let keys: Vec<_> = tensors.iter().map(|it| (&*it.key, it.call)).collect();
    assert_eq!(keys, [("serve.py:7", 0), ("logits", 0), ("serve.py:7", 1), ("logits", 1)]);
}

fn blame(script: &Script) -> (String, u32, bool) {
    let writer = summary(script, None).first_non_finite.unwrap().writer.unwrap();
    (writer.op, writer.line.unwrap().line, writer.certain)
}

#[test]
fn the_first_nan_is_traced_to_the_last_writer_of_that_item() {
    let mut script = Script::new();
    script.at(1).launch("log", MAIN, &[tensor(Write, X, Dtype::Float32, &[2])]);
    script.at(2).launch("fill", MAIN, &[tensor(Write, X, Dtype::Float32, &[1])]);
    script.at(3).launch("sum", MAIN, &[tensor(Read, X, Dtype::Float32, &[2])]);
    download(&mut script, X, floats(&[0.0, f32::NAN]));
    download(&mut script, X, floats(&[f32::NAN, 0.0]));
    assert_eq!(blame(&script), ("log".into(), 1, true));
}

#[test]
fn a_writer_is_not_certain_after_work_that_was_not_understood() {
    let blame_after = |unseen: fn(&mut Script)| {
        let mut script = Script::new();
        script.at(1).launch("log", MAIN, &[tensor(Write, X, Dtype::Float32, &[1])]);
        unseen(script.at(2));
        download(&mut script, X, floats(&[f32::INFINITY]));
        blame(&script)
    };
    assert_eq!(blame_after(|it| it.replay(GraphId(1), Vec::new())), ("log".into(), 1, false));
    let custom = |script: &mut Script| {
        let accesses = [tensor(Read, X, Dtype::Float32, &[1])];
        script.launch_with("custom", MAIN, &accesses, |it| it.gap = Some(Gap::UnknownOperator));
    };
    assert_eq!(blame_after(custom), ("custom".into(), 2, false));
}

#[test]
fn a_callback_in_a_replay_sees_memory_as_it_is_at_its_node() {
    let mut script = Script::new();
    let mut callback = 0;
    script.capture(GraphId(1), |script| {
        script.at(1).launch("log", MAIN, &[tensor(Write, X, Dtype::Float32, &[1])]);
        script.at(2).range("layer.0", |script| {
            callback = script.launch_with("save", MAIN, &[], |it| it.kind = LaunchKind::Callback);
        });
        script.at(3).launch("reuse", MAIN, &[tensor(Write, X, Dtype::Int16, &[2])]);
    });
    for item in [1.0, f32::NAN] {
        script.at(4).replay(GraphId(1), vec![(callback, copy_out(X, 4)[..].into())]);
        deliver(&mut script, X, floats(&[item]));
    }
    download(&mut script, X, vec![0; 4]);

    let tensors = summary(&script, None).tensors;
    let seen: Vec<_> = tensors.iter().map(|it| (&*it.key, it.call, it.dtype.unwrap())).collect();
    assert_eq!(
        seen,
        [("layer.0", 0, "float32"), ("layer.0", 1, "float32"), ("serve.py:4", 0, "int16")]
    );
    assert_eq!(blame(&script), ("log".into(), 1, true));
}

#[test]
fn a_nan_is_still_found_when_the_list_is_full() {
    let mut script = Script::new();
    script.launch("log", MAIN, &[tensor(Write, X, Dtype::Float32, &[1])]);
    (0..=TENSORS.size).for_each(|_| download(&mut script, X, floats(&[0.0])));
    download(&mut script, X, floats(&[f32::NAN]));
    let Summary { count, tensors, first_non_finite, .. } = summary(&script, None);
    assert_eq!((count, tensors.len()), (TENSORS.size as u64 + 2, TENSORS.size));
    assert_eq!(first_non_finite.unwrap().tensor.call, count - 1);
}

#[test]
fn a_dump_stays_in_its_directory_and_writes_through_no_link() {
    let root = tempfile::tempdir().unwrap();
    let (directory, victim) = (root.path().join("dump"), root.path().join("victim"));
    let name = "00001-4000-.._victim_-0.npy";
    std::fs::create_dir(&directory).unwrap();
    std::os::unix::fs::symlink(&victim, directory.join(name)).unwrap();
    let mut script = Script::new();
    script.launch("fill", MAIN, &[tensor(Write, X, Dtype::Bfloat16, &[1, 1])]);
    script.range("../victim\0", |script| download(script, X, vec![0x80, 0x3f]));

    assert_eq!(summary(&script, Some(directory.clone())).tensors[0].file.as_deref(), Some(name));
    assert!(!victim.exists());
    let file = std::fs::read(directory.join(name)).unwrap();
    assert!(file[10..].starts_with(b"{'descr': '<f4', 'fortran_order': False, 'shape': (1,1,), }"));
    assert_eq!(file[128..], 1f32.to_le_bytes());

    let error = summary(&script, Some(directory.join(name))).dump_error.unwrap();
    assert!(error.starts_with("cannot save tensors in"), "{error}");
}
