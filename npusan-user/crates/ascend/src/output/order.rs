//! Holds activities back until everything before them in program order is known.
//!
//! A queued task is known to exist when it is queued, but what it does is seen later, on another
//! thread. So it reserves its place, and what follows waits behind that.

use std::collections::VecDeque;

use npusan_activity::Activity;
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ticket(u64);

struct Place {
    activities: SmallVec<[Activity; 1]>,
    open: bool,
}

#[derive(Default)]
pub struct Order {
    /// The front one is open.
    places: VecDeque<Place>,
    /// The ticket of the front one.
    first: u64,
}

impl Order {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn push(&mut self, activity: Activity, out: &mut Vec<Activity>) {
        if self.places.is_empty() {
            out.push(activity);
        } else {
            self.places.push_back(Place { activities: [activity].into(), open: false });
        }
    }

    pub fn reserve(&mut self) -> Ticket {
        self.places.push_back(Place { activities: SmallVec::new(), open: true });
        Ticket(self.first + self.places.len() as u64 - 1)
    }

    /// The activities at a reserved place, unless it has been closed.
    pub fn at(&mut self, ticket: Ticket) -> Option<&mut SmallVec<[Activity; 1]>> {
        self.place(ticket).filter(|place| place.open).map(|place| &mut place.activities)
    }

    pub fn close(&mut self, ticket: Ticket, out: &mut Vec<Activity>) {
        if let Some(place) = self.place(ticket) {
            place.open = false;
        }
        while let Some(place) = self.places.pop_front_if(|place| !place.open) {
            out.extend(place.activities);
            self.first += 1;
        }
    }

    pub fn close_all(&mut self, out: &mut Vec<Activity>) {
        self.first += self.places.len() as u64;
        out.extend(self.places.drain(..).flat_map(|place| place.activities));
    }

    fn place(&mut self, ticket: Ticket) -> Option<&mut Place> {
        self.places.get_mut(ticket.0.checked_sub(self.first)? as usize)
    }
}

#[cfg(test)]
mod tests {
    use npusan_activity::{Kind, ProcessId, StackId};

    use super::*;

    fn numbered(time: u64) -> Activity {
        let kind = Kind::SyncEnd { done: true };
        Activity { time, process: ProcessId(1), thread: 1, stack: StackId::NONE, kind }
    }

    #[test]
    fn places_filled_in_any_order_come_out_in_the_order_reserved() {
        let (mut order, mut out) = (Order::default(), Vec::new());
        order.push(numbered(1), &mut out);
        let second = order.reserve();
        order.push(numbered(3), &mut out);
        let fourth = order.reserve();
        order.at(fourth).unwrap().push(numbered(4));
        order.close(fourth, &mut out);
        assert_eq!(out.len(), 1);
        assert!(order.at(fourth).is_none());
        order.at(second).unwrap().push(numbered(2));
        order.close(second, &mut out);
        assert_eq!(out.iter().map(|activity| activity.time).collect::<Vec<_>>(), [1, 2, 3, 4]);
    }

    #[test]
    fn a_ticket_from_before_a_cut_does_not_open_a_later_place() {
        let (mut order, mut out) = (Order::default(), Vec::new());
        let stale = order.reserve();
        order.close_all(&mut out);
        let fresh = order.reserve();
        order.close(stale, &mut out);
        assert!(order.at(stale).is_none());
        assert!(order.at(fresh).is_some());
    }
}
