//! Process groups. HCCL's calls name a communicator by a handle, and after a late attach nothing
//! else says how many ranks it has or which this one is. torch_npu's process group knows both.

use npusan_trace::capture::{Hit, Read, arg};

use crate::context::Context;
use crate::site::{Site, SiteTable};
use crate::state::communicators::Group;

/// Each collective begins by looking its communicator up with this.
const GET_COMMUNICATOR: &str = "_ZN8c10d_npu16ProcessGroupHCCL11getHCCLCommERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKSt6vectorIN3c106DeviceESaISB_EENS_12HcclCommTypeEP17HcclCommConfigDefi";
/// The other kind of communicator joins two ranks only.
const WHOLE_GROUP: u32 = 0;
/// A `c10d::Backend` has its rank and size right after its vtable and reference counts.
const RANK_AT: usize = 16;
/// A larger size shows that the backend has another layout.
const PLAUSIBLE_RANKS: u32 = 1 << 20;

pub fn sites(table: &mut SiteTable) {
    let mut site = Site::export(GET_COMMUNICATOR, 4);
    let backend = site.entry.read(Read::new(arg(0), RANK_AT as i32 + 8));
    table.add_for_checks(site.on_entry(move |cx, hit| {
        let fields = hit.u32(backend, RANK_AT).zip(hit.u32(backend, RANK_AT + 4));
        cx.thread.group = fields
            .filter(|&(rank, size)| {
                hit.arg32(3) == WHOLE_GROUP && rank < size && size <= PLAUSIBLE_RANKS
            })
            .map(|(rank, size)| Group { rank, size });
    }));
}

/// The group that a call of HCCL is made for, if it is torch_npu that makes it.
pub fn of(cx: &Context, call: &Hit) -> Option<Group> {
    let group = cx.thread.task.as_ref().map_or(cx.thread.group, |task| task.group);
    group.filter(|_| cx.process.probed.torch.contains(&call.return_address()))
}
