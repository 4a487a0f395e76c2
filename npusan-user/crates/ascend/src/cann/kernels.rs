//! Compiled kernels, as Inductor and Triton launch them.
//!
//! Their arguments are one untyped block: up to three hidden pointers, then aligned pointers and
//! scalars, then the grid. A word that points into an allocation is taken as a use of it.

use npusan_activity::{Access, Extent, Gap, LaunchKind, Metric, Mode, NameId, Region, Span, limit};
use npusan_common::plan::{self, STACK};
use npusan_trace::capture::{Chunk, Hit, Read, arg};

use super::{aclnn, atb};
use crate::context::Context;
use crate::operands::Work;
use crate::operators::KernelArgument;
use crate::site::{Site, SiteTable};
use crate::torch::queue;

limit!(ARGUMENT_BYTES = "kernel arguments": plan::MAX_READ as usize, "bytes of a kernel's arguments",
    Hides("Pointers among the rest are not seen"));

#[derive(Clone, Copy)]
enum Arguments {
    /// A pointer at this position, and a size after it.
    Block(usize),
    /// An `rtArgsEx_t`.
    Ex(usize),
    /// An `aclrtArgsHandle`.
    Appended(usize),
    /// On the device, or of unknown length.
    Unseen,
}

/// A function that launches the kernel which is its first argument.
struct Launcher {
    name: &'static str,
    blocks_at: usize,
    stream_at: usize,
    arguments: Arguments,
}

/// Takes the positions of the block count and of the stream.
const fn launcher(
    name: &'static str,
    blocks_at: usize,
    stream_at: usize,
    arguments: Arguments,
) -> Launcher {
    Launcher { name, blocks_at, stream_at, arguments }
}

impl Launcher {
    /// How many of its arguments the probe must send.
    fn argument_count(&self) -> usize {
        let last = match self.arguments {
            Arguments::Block(at) => at + 1,
            Arguments::Ex(at) | Arguments::Appended(at) => at,
            Arguments::Unseen => 0,
        };
        last.max(self.stream_at) + 1
    }
}

const LAUNCHERS: [Launcher; 18] = [
    launcher("aclrtLaunchKernel", 1, 4, Arguments::Unseen),
    launcher("aclrtLaunchKernelV2", 1, 5, Arguments::Unseen),
    launcher("aclrtLaunchKernelWithConfig", 1, 2, Arguments::Appended(4)),
    launcher("aclrtLaunchKernelWithHostArgs", 1, 2, Arguments::Block(4)),
    launcher("aclrtLaunchKernelWithArgsArray", 1, 2, Arguments::Unseen),
    // The grid and the block each go by value in two words, on either architecture.
    launcher("aclrtLaunchSIMTKernelWithHostArgs", 1, 6, Arguments::Block(8)),
    launcher("aclrtLaunchSIMTKernelWithArgsArray", 1, 6, Arguments::Unseen),
    launcher("rtsLaunchKernelWithConfig", 1, 2, Arguments::Appended(4)),
    launcher("rtsLaunchKernelWithHostArgs", 1, 2, Arguments::Block(4)),
    launcher("rtsLaunchKernelWithDevArgs", 1, 2, Arguments::Unseen),
    launcher("rtKernelLaunch", 1, 5, Arguments::Block(2)),
    launcher("rtKernelLaunchWithFlag", 1, 4, Arguments::Ex(2)),
    launcher("rtKernelLaunchWithFlagV2", 1, 4, Arguments::Ex(2)),
    launcher("rtVectorCoreKernelLaunch", 1, 4, Arguments::Ex(2)),
    launcher("rtKernelLaunchWithHandle", 2, 5, Arguments::Ex(3)),
    launcher("rtKernelLaunchWithHandleV2", 2, 5, Arguments::Ex(3)),
    launcher("rtVectorCoreKernelLaunchWithHandle", 2, 5, Arguments::Ex(3)),
    launcher("rtLaunchKernelByFuncHandleV3", 1, 3, Arguments::Ex(2)),
];

pub fn sites(table: &mut SiteTable) {
    launch_sites(table);
    cpu_site(table);
    naming_sites(table);
    appending_sites(table);
}

fn launch_sites(table: &mut SiteTable) {
    for launcher in LAUNCHERS {
        let Launcher { name, blocks_at, stream_at, arguments } = launcher;
        let mut site = Site::cann(name, launcher.argument_count()).owns_work().with(STACK);
        // Every aclnn operator passes through both of these. The inner one sees all that the
        // outer one does, and saves it two hits.
        if name == "aclrtLaunchKernelWithHostArgs" {
            site = site.instead_of("rtsLaunchKernelWithHostArgs", name);
        }
        let reads = &mut site.entry;
        let (header, block) = match arguments {
            Arguments::Block(at) => {
                (None, Some(reads.read(Read::new(arg(at), arg(at + 1).narrow()))))
            }
            Arguments::Ex(at) => {
                let header = reads.read(Read::new(arg(at), 32));
                // The last of its four flag bytes says that the block is already on the device.
                let block = Read::new(header.u64(0), header.u32(16));
                (Some(header), Some(reads.read(block.when(header.u32(28), 0..=0xff_ffff))))
            }
            Arguments::Appended(_) | Arguments::Unseen => (None, None),
        };
        let site = site.on_entry(move |cx, call| {
            if is_part(cx, call.arg(stream_at)) {
                return;
            }
            let words = match arguments {
                Arguments::Appended(at) => {
                    cx.process.since_cut.kernel_arguments.words(call.arg(at))
                }
                _ => block.and_then(|block| block_words(call, header, block)),
            };
            let name = kernel_name(cx, call.arg(0));
            launch(cx, name, call.arg(stream_at), call.arg32(blocks_at), words);
        });
        table.add(site.on_return(|cx, call, exit| cx.emit_timing(Metric::Launch, call, exit)));
    }
}

fn cpu_site(table: &mut SiteTable) {
    let mut on_cpu = Site::cann("rtAicpuKernelLaunchExWithArgs", 6).owns_work().with(STACK);
    let name = on_cpu.entry.text(arg(1));
    let on_cpu = on_cpu.on_entry(move |cx, call| {
        if !is_part(cx, call.arg(5)) {
            let name = cx.named(call, name, call.arg(1), "(AI CPU kernel)");
            launch(cx, name, call.arg(5), call.arg32(2), None);
        }
    });
    table.add(on_cpu.on_return(|cx, call, exit| cx.emit_timing(Metric::Launch, call, exit)));
}

fn naming_sites(table: &mut SiteTable) {
    let mut register = Site::export("rtFunctionRegister", 4);
    let names = [2, 3].map(|at| (at, register.entry.text(arg(at))));
    table.add(register.on_entry(move |cx, call| {
        // A stub's name must be unique, so launchers add a number to the kernel's own.
        let [stub, own] = names.map(|(at, name)| cx.text(call, name, call.arg(at)));
        let own = own.filter(|own| stub.as_ref().is_some_and(|stub| stub.starts_with(own)));
        named(cx, Some(call.arg(1)), own.or(stub).as_deref());
    }));

    for (site, name_at) in
        [("aclrtBinaryGetFunction", 1), ("rtsFuncGetByName", 1), ("aclrtBinaryLoadFromFile", 0)]
    {
        let mut site = Site::export(site, 3);
        let name = site.at_return().text(arg(name_at));
        let handle = site.at_return().read(Read::new(arg(2), 8));
        table.add(site.on_success(move |cx, _, exit| {
            let file_name =
                exit.text(name).and_then(|path| path.rsplit(|byte| *byte == b'/').next());
            named(cx, exit.u64(handle, 0), file_name);
        }));
    }
    let mut by_entry = Site::export("aclrtBinaryGetFunctionByEntry", 3);
    let handle = by_entry.at_return().read(Read::new(arg(2), 8));
    table.add(by_entry.on_success(move |cx, call, exit| {
        let names = &mut cx.process.kernel_names;
        if let (Some(handle), Some(binary)) = (exit.u64(handle, 0), names.get(call.arg(0))) {
            names.set(handle, binary);
        }
    }));
}

fn appending_sites(table: &mut SiteTable) {
    let mut init = Site::export("aclrtKernelArgsInit", 2);
    let handle = init.at_return().read(Read::new(arg(1), 8));
    table.add_for_checks(init.on_success(move |cx, _, exit| {
        if let Some(handle) = exit.u64(handle, 0) {
            cx.process.since_cut.kernel_arguments.init(handle);
        }
    }));
    let mut append = Site::export("aclrtKernelArgsAppend", 4);
    let value = append.entry.read(Read::new(arg(1), arg(2)));
    let parameter = append.at_return().read(Read::new(arg(3), 8));
    table.add_for_checks(append.on_success(move |cx, call, exit| {
        let parameter = exit.u64(parameter, 0).unwrap_or(0);
        let Some(words) = block_words(call, None, value) else { return cx.lose() };
        cx.process.since_cut.kernel_arguments.append(
            call.arg(0),
            parameter,
            words,
            cx.out.overflows(),
        );
    }));
    let mut update = Site::export("aclrtKernelArgsParaUpdate", 4);
    let value = update.entry.read(Read::new(arg(2), arg(3)));
    table.add_for_checks(update.on_entry(move |cx, call| {
        let Some(words) = block_words(call, None, value) else { return cx.lose() };
        cx.process.since_cut.kernel_arguments.update(call.arg(0), call.arg(1), words);
    }));
}

fn named(cx: &mut Context, handle: Option<u64>, name: Option<&[u8]>) {
    if let (Some(handle), Some(name)) = (handle, name) {
        let name = cx.name(name);
        cx.process.kernel_names.set(handle, name);
    }
}

/// After a late attach, registration is past: the queued task's name is the next best.
fn kernel_name(cx: &mut Context, handle: u64) -> NameId {
    let registered = cx.process.kernel_names.get(handle);
    let queued = Some(cx.thread.dequeued).filter(|name| *name != NameId::NONE);
    registered.or(queued).unwrap_or_else(|| cx.name(format!("kernel {handle:#x}")))
}

/// Whether the kernel is part of something that is counted in its place.
fn is_part(cx: &mut Context, stream: u64) -> bool {
    if cx.enclosed {
        atb::launched(cx, stream);
    }
    cx.enclosed || is_operator(cx, stream)
}

/// Where libnnopbase's run functions are not probed, a kernel is the first sight of an operator's
/// launch. Emits that operator, and tells whether the kernel is part of one.
fn is_operator(cx: &mut Context, stream: u64) -> bool {
    // A library that has only just been loaded runs unprobed for a moment.
    let awaits_launch = cx.thread.task.as_ref().is_some_and(|task| !task.launched);
    if cx.process.probed.sees_runs && !awaits_launch {
        return false;
    }
    let name = if cx.on_queue { cx.thread.dequeued } else { cx.thread.operands.name };
    if !cx.name_text(name).starts_with("aclnn") {
        return false;
    }
    if !cx.thread.task.as_ref().is_some_and(|task| task.launched) {
        let (operands, stream) = (queue::take_operands(cx), cx.stream(stream));
        aclnn::launch(cx, name, stream, operands, None);
    }
    true
}

/// The block's words, up to any tiling data.
fn block_words(call: &Hit, header: Option<Chunk>, block: Chunk) -> Option<Vec<u64>> {
    let mut bytes = call.chunk(block)?;
    if header.is_some_and(|header| call.chunk(header).and_then(|it| it.get(31)) != Some(&0)) {
        return None;
    }
    if let Some(header) = header
        && *call.chunk(header)?.get(30)? != 0
    {
        bytes = bytes.get(..call.u32(header, 24)? as usize).unwrap_or(bytes);
    }
    Some(bytes.chunks_exact(8).map(bytemuck::pod_read_unaligned).collect())
}

fn launch(cx: &mut Context, name: NameId, stream: u64, blocks: u32, words: Option<Vec<u64>>) {
    let mut work = Work::unseen();
    if let Some(mut pointers) = words {
        let is_cut = ARGUMENT_BYTES.is_reached(size_of_val(&*pointers));
        cx.out.overflows().count(&ARGUMENT_BYTES, is_cut.into());
        pointers.retain(|word| cx.memory().could_be_pointer(*word));
        // One scalar among them would move every role to the wrong pointer.
        let sure =
            pointers.iter().all(|word| cx.memory().is_allocated(*word) || !is_round(*word >> 32));
        let described = cx.operators().kernel(cx.name_text(name)).filter(|_| sure);
        work =
            described.and_then(|arguments| describe(&pointers, arguments)).unwrap_or_else(|| {
                let accesses = pointers
                    .iter()
                    .map(|&pointer| access(Mode::Unknown, Extent::Pointer, pointer, 1));
                Work {
                    accesses: accesses.collect(),
                    gap: Some(Gap::UntypedArguments),
                    ..Work::default()
                }
            });
    }
    let stream = cx.stream(stream);
    cx.launch(LaunchKind::Kernel, name, stream, Work { blocks, ..work });
}

/// Sizes such as 4096 and 5120 are multiples of 256, and can be mistaken for a pointer's high half.
fn is_round(number: u64) -> bool {
    number.is_multiple_of(256)
}

/// The user's description covers the last pointers: any before them are the hidden ones.
fn describe(pointers: &[u64], arguments: &[KernelArgument]) -> Option<Work> {
    let hidden = pointers.len().checked_sub(arguments.len()).filter(|hidden| *hidden <= 3)?;
    let mut work = Work::default();
    for (&pointer, argument) in pointers[hidden..].iter().zip(arguments) {
        let Some(mode) = argument.role.effect.mode() else { continue };
        let (extent, len) = match (argument.bytes, argument.role.indexed) {
            (Some(bytes), false) => (Extent::Exact, bytes),
            (Some(bytes), true) => (Extent::Indexed, bytes),
            (None, false) => (Extent::ToEnd, 1),
            (None, true) => (Extent::Pointer, 1),
        };
        if argument.role.indexed {
            work.miss(Gap::Indexed);
        }
        work.accesses.push(access(mode, extent, pointer, len));
    }
    Some(work)
}

fn access(mode: Mode, extent: Extent, start: u64, len: u64) -> Access {
    Access { mode, extent, region: Region::bytes(Span { start, len }) }
}
