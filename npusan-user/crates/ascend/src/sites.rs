//! The list of all sites.

use npusan_activity::Needs;

use crate::site::{Lookup, Mode, Purpose, Site, SiteTable};
use crate::{cann, torch};

impl SiteTable {
    pub fn new(needs: Needs, mode: Mode) -> Self {
        let mut table = Self::empty(needs, mode);
        torch::sites(&mut table);
        cann::sites(&mut table);
        // A function that leaves by a jump through a pointer returns unseen. This probe fires at that
        // jump with the call's own frame, so the decoder counts a missed return.
        table.add(
            Site::export("a jump through a pointer", 0)
                .found_by(Lookup::Escape)
                .purpose(Purpose::Ordering),
        );
        if mode == Mode::Run {
            // The dynamic loader calls this, for debuggers, before a new library's code runs.
            let mut loader = Site::export("_dl_debug_state", 0).purpose(Purpose::Loader);
            loader.entry.hold_unless_probed(0.into());
            table.add(loader);
        }
        table
    }
}
