//! When, where and how a report was made.

use std::time::{Duration, UNIX_EPOCH};

use npusan_activity::{Activity, Kind, limit};
use npusan_observe::units::duration;
use serde::Serialize;

limit!(RUNS = "runs in a report": 4096, "recordings that are replayed together",
    Detail("Further ones are listed as part of the last"));

/// The oldest recordings name neither the host nor the command.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Run {
    pub host: Option<String>,
    /// npusan's own command, such as `attach`.
    pub command: Option<String>,
    pub started_ns: u64,
    pub duration_ns: u64,
}

impl Run {
    /// As in `npusan attach on node-3, from 2026-01-05T10:00:00Z for 30.0 s`.
    pub(crate) fn sentence(&self) -> String {
        let start = Duration::from_nanos(self.started_ns);
        let start = humantime::format_rfc3339_seconds(UNIX_EPOCH + start);
        let command = self.command.as_ref().map(|it| format!(" {it}")).unwrap_or_default();
        let host = self.host.as_ref().map(|it| format!(" on {it}")).unwrap_or_default();
        format!("npusan{command}{host}, from {start} for {}", duration(self.duration_ns))
    }
}

#[derive(Default)]
pub struct Runs(Vec<Run>);

impl Runs {
    #[inline]
    pub fn observe(&mut self, activity: &Activity) {
        let started_ns = activity.time;
        match (&activity.kind, self.0.last_mut()) {
            (Kind::Session(session), _) => {
                let (host, command) = (Some(session.host.clone()), Some(session.command.clone()));
                if !RUNS.is_reached(self.0.len()) {
                    self.0.push(Run { host, command, started_ns, duration_ns: 0 });
                }
            }
            (_, Some(run)) => {
                run.duration_ns = run.duration_ns.max(activity.time.saturating_sub(run.started_ns));
            }
            (_, None) if started_ns > 0 => self.0.push(Run { started_ns, ..Run::default() }),
            (_, None) => {}
        }
    }

    pub fn list(&self) -> Vec<Run> {
        self.0.clone()
    }
}
