//! A figure over time, in a bounded number of points.

const POINTS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    /// In nanoseconds since the Unix epoch.
    pub time: u64,
    pub value: u64,
}

/// It keeps the highest point of each interval of time. The intervals double as the run goes on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series {
    points: Vec<Point>,
    /// An interval is two to this power of nanoseconds.
    scale: u32,
}

impl Series {
    #[inline]
    pub fn push(&mut self, time: u64, value: u64) {
        match self.points.last_mut() {
            Some(last) if time >> self.scale <= last.time >> self.scale => {
                if value > last.value {
                    *last = Point { time: time.max(last.time), value };
                }
            }
            _ => self.append(Point { time, value }),
        }
    }

    fn append(&mut self, point: Point) {
        self.points.push(point);
        while self.points.len() > POINTS {
            self.scale += 1;
            let intervals =
                self.points.chunk_by(|a, b| a.time >> self.scale == b.time >> self.scale);
            let highest = |points: &[Point]| points.iter().copied().max_by_key(|point| point.value);
            self.points = intervals.filter_map(highest).collect();
        }
    }

    /// The oldest comes first.
    pub fn points(&self) -> &[Point] {
        &self.points
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_outlives_the_thinning() {
        let mut series = Series::default();
        (0..100_000).for_each(|time| series.push(time * 1000, if time == 777 { 9 } else { 1 }));
        assert!((POINTS / 2..=POINTS).contains(&series.points().len()));
        assert!(series.points().contains(&Point { time: 777_000, value: 9 }));
    }
}
