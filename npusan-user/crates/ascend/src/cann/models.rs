//! Launches that declare their inputs and outputs: legacy operators and compiled models.

use npusan_activity::{Gap, LaunchKind, Metric, NameId, Span, StreamId};
use npusan_common::plan::STACK;
use npusan_trace::capture::{Read, arg};

use crate::context::Context;
use crate::operands::{self, Tensor};
use crate::operators::{Definition, Output};
use crate::site::{Site, SiteTable};
use crate::state::models::Sides;

pub fn sites(table: &mut SiteTable) {
    let site = |name, arguments| Site::cann(name, arguments).owns_work().with(STACK);
    let timed =
        |site: Site| site.on_return(|cx, call, exit| cx.emit_timing(Metric::Launch, call, exit));
    buffer_sites(table);

    for (name, stream) in
        [("aclopCompileAndExecute", 11), ("aclopCompileAndExecuteV2", 11), ("aclopExecuteV2", 8)]
    {
        let mut site = site(name, stream + 1);
        let name = site.entry.text(arg(0));
        let arrays = [1, 4].map(|count| {
            let array = Read::new(arg(count + 2), arg(count).narrow().times(8)).at_most(3072);
            (count, site.entry.read(array))
        });
        table.add(timed(site.on_entry(move |cx, call| {
            if cx.enclosed {
                return;
            }
            let name = cx.named(call, name, call.arg(0), "(legacy operator)");
            let sides = arrays.map(|(count, array)| {
                call.words(array, call.arg32(count).into())
                    .map(|handles| cx.process.since_cut.buffers.tensors(handles, cx.memory()))
            });
            let stream = cx.stream(call.arg(stream));
            launch(cx, LaunchKind::Operator, name, stream, sides);
        })));
    }

    for name in ["aclmdlExecuteAsync", "aclmdlExecuteAsyncV2"] {
        table.add(timed(site(name, 4).on_entry(|cx, call| {
            if cx.enclosed {
                return;
            }
            let name = cx.name(format!("model {}", call.arg32(0)));
            let sides =
                [1, 2].map(|set| cx.process.since_cut.buffers.dataset(call.arg(set), cx.memory()));
            let stream = cx.stream(call.arg(3));
            launch(cx, LaunchKind::Model, name, stream, sides);
        })));
    }
}

fn buffer_sites(table: &mut SiteTable) {
    table.add_for_checks(Site::export("aclCreateDataBuffer", 2).on_return(|cx, call, exit| {
        cx.process
            .since_cut
            .buffers
            .set(exit.result(), Span { start: call.arg(0), len: call.arg(1) });
    }));
    table.add_for_checks(Site::export("aclUpdateDataBuffer", 3).on_entry(|cx, call| {
        cx.process
            .since_cut
            .buffers
            .set(call.arg(0), Span { start: call.arg(1), len: call.arg(2) });
    }));
    table.add_for_checks(Site::export("aclmdlCreateDataset", 0).on_return(|cx, _, exit| {
        cx.process.since_cut.buffers.create_dataset(exit.result());
    }));
    table.add_for_checks(Site::export("aclmdlAddDatasetBuffer", 2).on_entry(|cx, call| {
        cx.process.since_cut.buffers.add_to_dataset(call.arg(0), call.arg(1), cx.out.overflows());
    }));
}

pub(super) fn launch(
    cx: &mut Context,
    kind: LaunchKind,
    name: NameId,
    stream: StreamId,
    sides: Sides,
) {
    let seen = sides.iter().all(Option::is_some);
    let [inputs, outputs] = sides.map(Option::unwrap_or_default);
    let output = |tensor: &Tensor| match inputs.iter().position(|input| input == tensor) {
        _ if *tensor == Tensor::Absent => Output::Absent,
        Some(input) if *tensor != Tensor::Unreadable => Output::InPlace(input),
        _ => Output::Separate,
    };
    let definition = Definition {
        inputs: inputs.iter().map(|tensor| *tensor != Tensor::Absent).collect(),
        outputs: outputs.iter().map(output).collect(),
    };
    let roles = cx.operators().by_sides(cx.name_text(name), &definition);
    let ambiguous = (!roles.complete).then_some(Gap::AmbiguousArguments);
    let gap = if seen { ambiguous } else { Some(Gap::UnseenTensors) };
    let work = operands::work(inputs.into_iter().chain(outputs).zip(roles.roles), gap);
    cx.launch(kind, name, stream, work);
}
