//! aclnn operators, seen at the few functions of libnnopbase that all of them pass through.
//!
//! The first phase names the operator and its tensors and gives an executor; the second launches
//! that executor on a stream. On a cache hit torch_npu skips the first. None of these functions is
//! a stable interface, so without them torch_npu's own sites stand in.

use npusan_activity::{Access, Extent, LaunchKind, Metric, Mode, NameId, Region, Span, StreamId};
use npusan_common::plan::{FRAME, STACK};
use npusan_trace::capture::{Hit, Read, arg};

use super::{atb, handles};
use crate::context::Cx;
use crate::operands::{Operands, Parameter, READ, Tensor, WRITE};
use crate::program::Handles;
use crate::site::{Site, Table};
use crate::survey::Stake;
use crate::torch::{allocator, queue};

pub const RUN: &str = "_Z19CommonOpExecutorRunPvmP13aclOpExecutorS_";

#[derive(Default)]
pub struct State {
    /// First phases that have ended, each with whether it can be run again.
    executors: Handles<u64, (Operands, bool)>,
    /// The ends of first phases are seen, so an executor that is not known is from before the cut.
    sees_executors: bool,
}

/// Where a run function has its arguments.
#[derive(Clone, Copy)]
struct Run {
    workspace: usize,
    size: usize,
    executor: usize,
    stream: usize,
}

pub fn sites(table: &mut Table) {
    for (name, run) in [
        (RUN, Run { workspace: 0, size: 1, executor: 2, stream: 3 }),
        ("NnopbaseRunWithWorkspace", Run { executor: 0, stream: 1, workspace: 2, size: 3 }),
    ] {
        let site =
            Site::cann(name, 4).owns_work().may_throw().with(STACK | FRAME).stake(Stake::Timing);
        let site = site.on_entry(move |cx, call| ran(cx, call, run));
        table.add(site.on_return(|cx, call, exit| cx.time(Metric::Launch, call, exit)));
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

fn hand_written_sites(table: &mut Table) {
    let mut begin = Site::export("_Z19InitL2Phase1ContextPKcPP13aclOpExecutor", 1);
    let name = begin.entry.text(arg(0));
    table.check(begin.on_entry(move |cx, call| {
        let name = cx.named(call, name, call.arg(0), "(unnamed)");
        cx.thread.operands.begin(name);
    }));
    // The overloads without const forward to these.
    for (name, is_list) in [
        ("_ZN2op8internal13AddParamToBufEPK9aclTensor", false),
        ("_ZN2op8internal13AddParamToBufEPK13aclTensorList", true),
    ] {
        table.check(Site::export(name, 1).on_entry(move |cx, call| {
            let tensors = cx.program.handles.members(call.arg(0), is_list);
            cx.thread.operands.parameter(Parameter { tensors, role: None });
        }));
    }

    // A first phase ends with an executor from the cache, or with a new one that it adds there.
    let mut found =
        Site::export("_ZN2op8internal12GetFromCacheEPP13aclOpExecutorPm", 1).may_throw();
    let executor = found.at_return().read(Read::new(arg(0), 8));
    table.check(found.on_return(move |cx, _, exit| {
        if let Some(executor) = exit.u64(executor, 0).filter(|_| exit.result() as u8 != 0) {
            prepared(cx, executor);
        }
    }));
    table.check(
        Site::export("_ZN13aclOpExecutor8AddCacheEv", 1)
            .on_entry(|cx, call| prepared(cx, call.arg(0))),
    );
}

fn generated_sites(table: &mut Table) {
    let mut begin = Site::export("NnopbaseGetExecutor", 2).may_throw();
    let name = begin.entry.text(arg(1));
    let begin = begin.on_entry(move |cx, call| {
        let name = cx.text(call, name, call.arg(1)).unwrap_or_default();
        let name = cx.name([b"aclnn", &*name].concat());
        cx.thread.operands.begin(name);
    });
    table.add(begin.on_return(|cx, _, exit| prepared(cx, exit.result())));

    for (name, is_list, role) in [
        ("NnopbaseAddInput", false, READ),
        ("NnopbaseAddIgnoreContinuesInput", false, READ),
        ("NnopbaseAddDynamicInput", true, READ),
        ("NnopbaseAddIgnoreContiguousDynamicInput", true, READ),
        ("NnopbaseAddOutput", false, WRITE),
        ("NnopbaseAddDynamicOutput", true, WRITE),
    ] {
        table.check(Site::export(name, 2).on_entry(move |cx, call| {
            let tensors = cx.program.handles.members(call.arg(1), is_list);
            let parameter = Parameter { tensors, role: Some(role) };
            if let Some((operands, _)) = cx.program.aclnn.executors.get_mut(&call.arg(0)) {
                operands.parameter(parameter.clone());
            }
            cx.thread.operands.parameter(parameter);
        }));
    }
}

fn repeatable_sites(table: &mut Table) {
    table.check(Site::export("aclSetAclOpExecutorRepeatable", 1).on_entry(|cx, call| {
        let known = cx.program.aclnn.executors.get_mut(&call.arg(0));
        match known {
            Some((_, repeatable)) => *repeatable = true,
            None if cx.program.aclnn.sees_executors => {}
            // It can only be the one that the thread has just prepared.
            None => {
                let operands = std::mem::take(&mut cx.thread.operands);
                cx.program.aclnn.executors.insert(call.arg(0), (operands, true));
            }
        }
    }));
    table.check(Site::export("aclDestroyAclOpExecutor", 1).on_entry(|cx, call| {
        cx.program.aclnn.executors.remove(&call.arg(0));
    }));
    for name in ["aclSetTensorAddr", "aclSetInputTensorAddr", "aclSetOutputTensorAddr"] {
        table.check(
            Site::export(name, 4)
                .on_entry(|cx, call| moved(cx, call.arg(0), Some(call.arg(2)), call.arg(3))),
        );
    }
    for name in
        ["aclSetDynamicTensorAddr", "aclSetDynamicInputTensorAddr", "aclSetDynamicOutputTensorAddr"]
    {
        table.check(Site::export(name, 5).on_entry(|cx, call| {
            let member = cx.program.handles.member(call.arg(3), call.arg(2));
            moved(cx, call.arg(0), member, call.arg(4));
        }));
    }
}

fn prepared(cx: &mut Cx, executor: u64) {
    let operands = cx.thread.operands.first_phase();
    cx.program.aclnn.executors.insert(executor, (operands, false));
    cx.program.aclnn.sees_executors = true;
}

/// A repeatable executor's tensor gets other storage.
fn moved(cx: &mut Cx, executor: u64, handle: Option<u64>, storage: u64) {
    let now = handle.map(|handle| (handle, cx.program.handles.move_to(handle, storage)));
    let Some((operands, _)) = cx.program.aclnn.executors.get_mut(&executor) else { return };
    let tensors = || operands.parameters.iter().flat_map(|parameter| &parameter.tensors);
    let now = now.filter(|now| tensors().any(|(handle, _)| *handle == now.0));
    for known in operands.parameters.iter_mut().flat_map(|parameter| &mut parameter.tensors) {
        match &now {
            Some(now) if now.0 == known.0 => known.1 = now.1.clone(),
            Some(_) => {}
            // One of them has moved, and which is not known.
            None => known.1 = Tensor::Unreadable,
        }
    }
}

/// A repeatable executor reads its tensors anew at each run.
fn with_present_addresses(operands: &Operands, handles: &handles::State) -> Operands {
    let mut operands = operands.clone();
    for (handle, tensor) in operands.parameters.iter_mut().flat_map(|known| &mut known.tensors) {
        if let Some(now) = handles.tensor(*handle).filter(|_| *tensor != Tensor::Unreadable) {
            tensor.clone_from(now);
        }
    }
    operands
}

fn ran(cx: &mut Cx, call: &Hit, run: Run) {
    let executors = &mut cx.program.aclnn.executors;
    let prepared = match executors.get(&call.arg(run.executor)) {
        Some((operands, true)) => Some(with_present_addresses(operands, &cx.program.handles)),
        _ => executors.remove(&call.arg(run.executor)).map(|(operands, _)| operands),
    };
    if cx.enclosed {
        return atb::launched(cx, call.arg(run.stream));
    }
    // An operator's second phase is a function of its name, and that is the caller.
    let caller = if cx.on_queue { cx.thread.dequeued } else { cx.symbol(call.return_address()) };
    let caller = Some(caller).filter(|name| cx.shared.names.text(*name).starts_with("aclnn"));
    // A queue thread's workspace is its own, unless the tensors came from the queueing thread too.
    let shares_workspace =
        !cx.on_queue || cx.thread.task.as_ref().is_some_and(|task| !task.operands.is_empty());
    let seen = queue::take_operands(cx);
    // torch_npu makes an operator's tensors just before it. Other programs make them at any time.
    let from_torch = cx.thread.task.is_some() || cx.program.allocator.allocates;
    let just_prepared = !cx.program.aclnn.sees_executors && caller == Some(seen.name);
    let operands = match prepared {
        _ if seen.has_arguments() => seen,
        Some(prepared) if !prepared.parameters.is_empty() => prepared,
        Some(_) if from_torch => seen,
        None if cx.thread.task.is_some() || just_prepared => seen,
        _ => Operands::default(),
    };
    let workspace = Span { start: call.arg(run.workspace), len: call.arg(run.size) };
    let stream = cx.stream_here(call.arg(run.stream));
    let name = caller.unwrap_or(operands.name);
    launch(
        cx,
        name,
        stream,
        operands,
        Some(workspace).filter(|span| shares_workspace && span.start != 0 && span.len > 0),
    );
}

pub fn launch(
    cx: &mut Cx,
    name: NameId,
    stream: StreamId,
    operands: Operands,
    workspace: Option<Span>,
) {
    let name = [name, cx.thread.dequeued].into_iter().find(|name| *name != NameId::NONE);
    let name = name.unwrap_or_else(|| cx.name("(aclnn operator)"));
    let mut work = operands.resolve(name, cx.shared);
    work.accesses.extend(workspace.map(|span| Access {
        mode: Mode::Write,
        extent: Extent::Exact,
        region: Region::bytes(span),
    }));
    allocator::current_stream_is(cx, stream);
    cx.launch(LaunchKind::Operator, name, stream, work);
}
