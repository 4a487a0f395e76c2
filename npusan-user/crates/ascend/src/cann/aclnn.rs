//! aclnn operators, seen at the few functions of libnnopbase that all of them pass through.
//!
//! The first phase names the operator and its tensors and gives an executor; the second launches
//! that executor on a stream. On a cache hit torch_npu skips the first. None of these functions is
//! a stable interface, so without them torch_npu's own sites stand in.

use npusan_activity::{Access, Extent, LaunchKind, Metric, Mode, NameId, Region, Span, StreamId};
use npusan_common::plan::{FRAME, STACK};
use npusan_trace::capture::{Hit, Read, arg};

use super::atb;
use crate::context::Context;
use crate::operands::{Operands, Parameter, Side};
use crate::site::Purpose;
use crate::site::{Site, SiteTable};
use crate::state::SinceCut;
use crate::torch::{allocator, queue};

pub const RUN: &str = "_Z19CommonOpExecutorRunPvmP13aclOpExecutorS_";

/// Where the tensors of a launch were seen.
enum Source {
    /// torch_npu hashed them for its executor cache, on the way to this launch.
    Hashed,
    /// The first phase that made this executor listed them.
    Executor,
    /// No executor accounts for them, but what the thread has just made is for this launch.
    Thread,
    Nowhere,
}

/// Where a run function has its arguments.
#[derive(Clone, Copy)]
struct Run {
    workspace: usize,
    size: usize,
    executor: usize,
    stream: usize,
}

pub fn sites(table: &mut SiteTable) {
    for (name, run) in [
        (RUN, Run { workspace: 0, size: 1, executor: 2, stream: 3 }),
        ("NnopbaseRunWithWorkspace", Run { executor: 0, stream: 1, workspace: 2, size: 3 }),
    ] {
        let site = Site::cann(name, 4).owns_work().with(STACK | FRAME).purpose(Purpose::Timing);
        let site = site.on_entry(move |cx, call| ran(cx, call, run));
        table.add(site.on_return(|cx, call, exit| cx.emit_timing(Metric::Launch, call, exit)));
    }
    hand_written_sites(table);
    generated_sites(table);
    repeatable_sites(table);

    // With no queue and no run function, only torch_npu knows an operator's name.
    for name in [
        "_ZN6at_npu6native9OpCommand8RunOpApiERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESt8functionIFivEEb",
        "_ZN6at_npu6native9OpCommand10RunOpApiV2ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKSt8functionIFivEEb",
    ] {
        let mut site = Site::export(name, 1).instead_of(RUN, "aclCreateTensor");
        let string = site.entry.read(Read::new(arg(0), 16));
        let text = site.entry.read(Read::new(string.u64(0), string.u64(8)).at_most(100));
        table.add(site.on_entry(move |cx, call| {
            cx.thread.operands.name = call.text([text]).map_or(NameId::NONE, |name| cx.name(name));
        }));
    }
}

fn hand_written_sites(table: &mut SiteTable) {
    let mut begin = Site::export("_Z19InitL2Phase1ContextPKcPP13aclOpExecutor", 1);
    let name = begin.entry.text(arg(0));
    table.add_for_checks(begin.on_entry(move |cx, call| {
        let name = cx.named(call, name, call.arg(0), "(unnamed)");
        cx.thread.operands.begin(name);
    }));
    // The overloads without const forward to these.
    for (name, is_list) in [
        ("_ZN2op8internal13AddParamToBufEPK9aclTensor", false),
        ("_ZN2op8internal13AddParamToBufEPK13aclTensorList", true),
    ] {
        table.add_for_checks(Site::export(name, 1).on_entry(move |cx, call| {
            let tensors = cx.process.since_cut.tensors.members(call.arg(0), is_list);
            cx.thread.operands.parameter(Parameter { handle: call.arg(0), tensors, side: None });
        }));
    }

    // A first phase ends with an executor from the cache, or with a new one that it adds there.
    let mut found = Site::export("_ZN2op8internal12GetFromCacheEPP13aclOpExecutorPm", 1);
    let executor = found.at_return().read(Read::new(arg(0), 8));
    table.add_for_checks(found.on_return(move |cx, _, exit| {
        if let Some(executor) = exit.u64(executor, 0).filter(|_| exit.result() as u8 != 0) {
            prepared(cx, executor);
        }
    }));
    table.add_for_checks(
        Site::export("_ZN13aclOpExecutor8AddCacheEv", 1)
            .on_entry(|cx, call| prepared(cx, call.arg(0))),
    );
}

fn generated_sites(table: &mut SiteTable) {
    let mut begin = Site::export("NnopbaseGetExecutor", 2);
    let name = begin.entry.text(arg(1));
    let begin = begin.on_entry(move |cx, call| {
        let name = cx.text(call, name, call.arg(1)).unwrap_or_default();
        let name = cx.name([b"aclnn", &*name].concat());
        cx.thread.operands.begin(name);
    });
    table.add(begin.on_return(|cx, _, exit| prepared(cx, exit.result())));

    for (name, is_list, side) in [
        ("NnopbaseAddInput", false, Side::Input),
        ("NnopbaseAddIgnoreContinuesInput", false, Side::Input),
        ("NnopbaseAddDynamicInput", true, Side::Input),
        ("NnopbaseAddIgnoreContiguousDynamicInput", true, Side::Input),
        ("NnopbaseAddOutput", false, Side::Output),
        ("NnopbaseAddDynamicOutput", true, Side::Output),
    ] {
        table.add_for_checks(Site::export(name, 2).on_entry(move |cx, call| {
            let tensors = cx.process.since_cut.tensors.members(call.arg(1), is_list);
            let parameter = Parameter { handle: call.arg(1), tensors, side: Some(side) };
            if let Some(operands) = cx.process.since_cut.executors.operands(call.arg(0)) {
                operands.parameter(parameter.clone());
            }
            cx.thread.operands.parameter(parameter);
        }));
    }
}

fn repeatable_sites(table: &mut SiteTable) {
    table.add_for_checks(Site::export("aclSetAclOpExecutorRepeatable", 1).on_entry(|cx, call| {
        cx.process.since_cut.executors.make_repeatable(call.arg(0), &mut cx.thread.operands);
    }));
    table.add_for_checks(Site::export("aclDestroyAclOpExecutor", 1).on_entry(|cx, call| {
        cx.process.since_cut.executors.destroy(call.arg(0));
    }));
    for name in ["aclSetTensorAddr", "aclSetInputTensorAddr", "aclSetOutputTensorAddr"] {
        table.add_for_checks(
            Site::export(name, 4)
                .on_entry(|cx, call| moved(cx, call.arg(0), Some(call.arg(2)), call.arg(3))),
        );
    }
    for name in
        ["aclSetDynamicTensorAddr", "aclSetDynamicInputTensorAddr", "aclSetDynamicOutputTensorAddr"]
    {
        table.add_for_checks(Site::export(name, 5).on_entry(|cx, call| {
            let member = cx.process.since_cut.tensors.member(call.arg(3), call.arg(2));
            moved(cx, call.arg(0), member, call.arg(4));
        }));
    }
}

/// torch_npu and its extensions make an operator's tensors just before it. Other programs make them
/// at any time.
fn runs_torch(cx: &Context) -> bool {
    cx.thread.task.is_some() || cx.process.allocator.has_allocated()
}

fn prepared(cx: &mut Context, executor: u64) {
    let from_macro = runs_torch(cx);
    let operands = cx.thread.operands.end_first_phase(from_macro).into();
    cx.process.since_cut.executors.prepare(executor, operands);
}

/// A repeatable executor's tensor gets other storage.
fn moved(cx: &mut Context, executor: u64, handle: Option<u64>, storage: u64) {
    let now = handle.map(|handle| (handle, cx.process.since_cut.tensors.move_to(handle, storage)));
    if let Some(operands) = cx.process.since_cut.executors.operands(executor) {
        operands.first_phase().moved(now);
    }
}

/// A second phase begins.
fn ran(cx: &mut Context, call: &Hit, run: Run) {
    let SinceCut { executors, tensors, .. } = &mut cx.process.since_cut;
    let prepared = executors.run(call.arg(run.executor), tensors);
    if cx.enclosed {
        return atb::launched(cx, call.arg(run.stream));
    }
    let caller = operator_name(cx, call);
    let workspace = shared_workspace(cx, call, run);
    let seen = queue::take_operands(cx);
    let operands = match source(cx, &seen, prepared.as_ref(), caller) {
        Source::Hashed | Source::Thread => seen,
        Source::Executor => prepared.unwrap_or_default(),
        Source::Nowhere => Operands::default(),
    };
    let stream = cx.stream_here(call.arg(run.stream));
    launch(cx, caller.unwrap_or(operands.name), stream, operands, workspace);
}

/// An operator's second phase is a function of its name, and that calls the run function. A task
/// of the queue bears the name too.
fn operator_name(cx: &mut Context, call: &Hit) -> Option<NameId> {
    let name = if cx.on_queue { cx.thread.dequeued } else { cx.symbol(call.return_address()) };
    cx.name_text(name).starts_with("aclnn").then_some(name)
}

/// The workspace, if it is memory that the program shares. A queue thread's workspace is its own,
/// unless the tensors came from the queueing thread too.
fn shared_workspace(cx: &Context, call: &Hit, run: Run) -> Option<Span> {
    let queued_with_tensors = cx.thread.task.as_ref().is_some_and(|task| !task.operands.is_empty());
    let span = Span { start: call.arg(run.workspace), len: call.arg(run.size) };
    ((!cx.on_queue || queued_with_tensors) && span.start != 0 && span.len > 0).then_some(span)
}

/// Chooses between what the thread has `seen` and what the executor was `prepared` with.
fn source(
    cx: &Context,
    seen: &Operands,
    prepared: Option<&Operands>,
    caller: Option<NameId>,
) -> Source {
    if seen.has_arguments() {
        return Source::Hashed;
    }
    let thread_knows = match prepared {
        Some(operands) if !operands.is_empty() => return Source::Executor,
        Some(_) => runs_torch(cx),
        // Where the ends of first phases are not seen, the name shows that one has just run.
        None => {
            let just_prepared =
                !cx.process.since_cut.executors.sees_first_phases() && caller == Some(seen.name);
            cx.thread.task.is_some() || just_prepared
        }
    };
    if thread_knows { Source::Thread } else { Source::Nowhere }
}

pub fn launch(
    cx: &mut Context,
    name: NameId,
    stream: StreamId,
    operands: Operands,
    workspace: Option<Span>,
) {
    let name = [name, cx.thread.dequeued].into_iter().find(|name| *name != NameId::NONE);
    let name = name.unwrap_or_else(|| cx.name("(aclnn operator)"));
    let mut work = cx.resolve(operands, name);
    work.accesses.extend(workspace.map(|span| Access {
        mode: Mode::Write,
        extent: Extent::Exact,
        region: Region::bytes(span),
    }));
    allocator::current_stream_is(cx, stream);
    cx.launch(LaunchKind::Operator, name, stream, work);
}
