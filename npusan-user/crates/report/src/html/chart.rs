//! A chart of figures over time, with one colour for each series.

use std::cmp::Reverse;

use askama::Template;
use npusan_observe::series::Point;
use npusan_observe::units::{bytes, duration};

use crate::{Report, steps};

const WIDTH: f64 = 1030.0;
const HEIGHT: f64 = 190.0;
/// These leave room for the labels of the axes.
const LEFT: f64 = 76.0;
const RIGHT: f64 = WIDTH - 36.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 24.0;
/// The style sheet has this many colours.
const COLORS: usize = 8;
const GRID_LINES: u64 = 4;

#[derive(Template)]
#[template(path = "chart.html")]
pub struct Chart<'a> {
    title: &'static str,
    series: Vec<(String, &'a [Point])>,
    omitted: usize,
    /// A line joins the points. Otherwise each is a dot.
    is_joined: bool,
    unit: fn(u64) -> String,
    start: u64,
    span: u64,
    highest: u64,
}

impl<'a> Chart<'a> {
    pub fn of_steps(report: &'a Report) -> Option<Self> {
        let series = report.steps.iter().map(|step| {
            (format!("{} in {}", step.name, steps::process(step)), step.series.points())
        });
        Self::new("The slowest step of each moment", series.collect(), false, duration)
    }

    pub fn of_memory(report: &'a Report) -> Option<Self> {
        let series = report.processes.iter().map(|it| (it.process.label(), it.series.points()));
        Self::new("The most memory allocated at each moment", series.collect(), true, bytes)
    }

    /// Where there are more series than colours, those with the highest points are drawn.
    fn new(
        title: &'static str,
        mut series: Vec<(String, &'a [Point])>,
        is_joined: bool,
        unit: fn(u64) -> String,
    ) -> Option<Self> {
        series.retain(|(_, points)| !points.is_empty());
        let omitted = series.len().saturating_sub(COLORS);
        if omitted > 0 {
            series.sort_by_key(|(_, points)| Reverse(points.iter().map(|it| it.value).max()));
            series.truncate(COLORS);
        }
        let points = || series.iter().flat_map(|(_, points)| points.iter());
        let start = points().map(|point| point.time).min()?;
        let span = (points().map(|point| point.time).max()? - start).max(1);
        let highest = points().map(|point| point.value).max()?.max(1);
        Some(Self { title, series, omitted, is_joined, unit, start, span, highest })
    }

    /// The height of each horizontal line, with its label.
    fn levels(&self) -> impl Iterator<Item = (f64, String)> {
        let values = (0..=GRID_LINES).map(|line| self.highest / GRID_LINES * line);
        values.map(|value| (self.y(value), (self.unit)(value)))
    }

    /// The place of each label of the time axis, with the time since the first point.
    fn moments(&self) -> impl Iterator<Item = (f64, String)> {
        let times = (0..=GRID_LINES).map(|line| self.span / GRID_LINES * line);
        times.map(|time| (self.x(self.start + time), duration(time)))
    }

    /// A dot is a stroke of no length, with round ends.
    fn path(&self, points: &[Point]) -> String {
        let step = |(index, point): (usize, &Point)| {
            let (x, y) = (self.x(point.time), self.y(point.value));
            if self.is_joined && index > 0 { format!("L{x} {y}") } else { format!("M{x} {y}h0") }
        };
        points.iter().enumerate().map(step).collect()
    }

    fn x(&self, time: u64) -> f64 {
        (LEFT + (time - self.start) as f64 / self.span as f64 * (RIGHT - LEFT)).round()
    }

    fn y(&self, value: u64) -> f64 {
        (BOTTOM - value as f64 / self.highest as f64 * (BOTTOM - TOP)).round()
    }
}
