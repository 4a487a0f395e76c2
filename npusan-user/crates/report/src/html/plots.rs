//! The coverage bar and the latency histograms. They hold numbers only, so nothing is escaped.

use std::fmt::{self, Formatter};

use npusan_observe::latency::Row;
use npusan_observe::units::{counted, duration, number};

use crate::Coverage;

const WIDTH: f64 = 240.0;
const HEIGHT: f64 = 24.0;

pub fn share(&Coverage { checked, launches, .. }: &Coverage) -> String {
    let label = format!("{} of {} checked", number(checked), counted(launches, "launch"));
    let percent = 100.0 * checked as f64 / launches as f64;
    format!(
        r#"<svg class="share" role="img" aria-label="{label}">
<rect class="unchecked" width="100%" height="100%"/>
<rect class="checked" width="{percent:.2}%" height="100%"/></svg>"#
    )
}

/// Draws the last column of a metric's table: the axis, and then each row's histogram.
pub fn column(rows: &[Row]) -> Vec<String> {
    let axis = Axis::spanning(rows);
    let histograms = rows.iter().map(|row| fmt::from_fn(|f| axis.histogram(f, row)).to_string());
    [fmt::from_fn(|f| axis.draw(f)).to_string()].into_iter().chain(histograms).collect()
}

/// A logarithmic axis of time, in powers of two. A metric's rows share one, so that they compare.
struct Axis {
    low: f64,
    high: f64,
}

impl Axis {
    fn spanning(rows: &[Row]) -> Self {
        let ends = rows.iter().flat_map(|row| &row.buckets).map(|bucket| power(bucket.below_ns));
        let (low, high) =
            ends.fold((f64::MAX, 0.0), |(low, high), end| (end.min(low), end.max(high)));
        // A margin on each side leaves room for at least one label.
        Self { low: low.min(high) - 3.0, high: high + 2.0 }
    }

    fn x(&self, power: f64) -> f64 {
        (power - self.low) / (self.high - self.low) * WIDTH
    }

    /// Powers of ten, as many as have room for a label, each with its place.
    fn ticks(&self) -> impl Iterator<Item = (u64, f64)> {
        let step = (45.0 / (self.x(power(10)) - self.x(power(1)))).ceil().max(1.0) as usize;
        let all = (0..19).map(|exponent| 10u64.pow(exponent)).map(|ns| (ns, self.x(power(ns))));
        all.filter(|&(_, x)| (18.0..WIDTH - 18.0).contains(&x)).step_by(step)
    }

    fn draw(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, r#"<svg class="axis" width="{WIDTH}" height="14">"#)?;
        for (ns, x) in self.ticks() {
            let label = duration(ns).replace(".00 ", " ").replace(".0 ", " ");
            write!(f, r#"<text x="{x:.1}" y="11">{label}</text>"#)?;
        }
        write!(f, "</svg>")
    }

    fn histogram(&self, f: &mut Formatter, row: &Row) -> fmt::Result {
        write!(f, r#"<svg class="histogram" width="{WIDTH}" height="{HEIGHT}">"#)?;
        for (_, x) in self.ticks() {
            write!(f, r#"<path d="M{x:.1} 0V{HEIGHT}"/>"#)?;
        }
        let tallest = row.buckets.iter().map(|bucket| bucket.count).fold(1, u64::max) as f64;
        for bucket in row.buckets.iter().filter(|bucket| bucket.count > 0) {
            let end = power(bucket.below_ns);
            let (x, width) = (self.x(end - 1.0), self.x(end) - self.x(end - 1.0) - 1.0);
            // The rare slow call is the one that is looked for, so no bar is too low to see.
            let height = (bucket.count as f64 / tallest * HEIGHT).max(2.0);
            let (count, y) = (number(bucket.count), HEIGHT - height);
            let (from, to) = (duration(bucket.below_ns / 2), duration(bucket.below_ns));
            write!(f, r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}">"#)?;
            write!(f, "<title>{count} from {from} to {to}</title></rect>")?;
        }
        write!(f, "</svg>")
    }
}

fn power(nanoseconds: u64) -> f64 {
    (nanoseconds.max(1) as f64).log2()
}
