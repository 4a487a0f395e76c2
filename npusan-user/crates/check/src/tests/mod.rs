//! Tests of the checker through its interface, but for the geometry of byte sets.

mod bounds;
mod cuts;
mod event_races;
mod forks;
mod framework_queries;
mod graphs;
mod hiding;
mod history;
mod host;
mod lifetimes;
mod oracle;
mod ordering;
mod pools;
mod program;
mod properties;
mod reports;
mod shapes;
mod unseen;
mod uploads;
