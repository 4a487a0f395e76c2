//! The size of a limit as the checker applies it. Tests shrink all such limits at once, to show that
//! passing one never makes a run look clean.

use npusan_activity::Limit;

#[cfg(test)]
thread_local! {
    /// No limit is larger than this on the present thread.
    pub static CEILING: std::cell::Cell<usize> = const { std::cell::Cell::new(usize::MAX) };
}

#[inline]
pub fn size(limit: &Limit) -> usize {
    #[cfg(test)]
    return limit.size.min(CEILING.get());
    #[cfg(not(test))]
    limit.size
}
