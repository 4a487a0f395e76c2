//! The histograms of durations that the observers share.

pub type Histogram = hdrhistogram::Histogram<u32>;

/// This is about 18 minutes. Anything longer counts as this in the percentiles, but not in the maximum.
pub const LONGEST_NS: u64 = (1 << 40) - 1;
/// Percentiles are at most 1% above the true value.
const SIGNIFICANT_DIGITS: u8 = 2;

/// An empty histogram, which grows to fit what [`record`] gives it.
pub fn histogram() -> Histogram {
    Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is within the library's range")
}

pub fn record(histogram: &mut Histogram, duration_ns: u64) {
    let value = duration_ns.min(LONGEST_NS);
    if histogram.record(value).is_err() {
        histogram.saturating_record(value);
    }
}
