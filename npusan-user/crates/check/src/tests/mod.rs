//! Tests of the checker through its interface, but for the geometry of byte sets.

mod bounds;
mod cuts;
mod graphs;
mod lifetimes;
mod oracle;
mod ordering;
mod program;
mod properties;
mod reports;
mod shapes;
mod speed;
mod uploads;
