//! Which graph uses which private pool, and whether it is the pool's only user.
//!
//! A pool that has been shared stays so, since blocks outlive the graph or the `MemPool` that they
//! were allocated for.

use crate::state::HandleMap;
use npusan_activity::{GraphId, Kind, PoolId};
use smallvec::SmallVec;

#[derive(Default)]
pub struct Users {
    /// The graphs that need no further look since the last cut, each with its pool if it has one.
    settled: HandleMap<GraphId, Option<PoolId>>,
    sole_users: HandleMap<PoolId, GraphId>,
    shared: HandleMap<PoolId, ()>,
}

impl Users {
    pub fn is_settled(&self, graph: GraphId) -> bool {
        self.settled.get(&graph).is_some()
    }

    /// There is nothing to say of the graph's pool, or nothing yet.
    pub fn settle(&mut self, graph: GraphId) {
        self.forget(graph);
        self.settled.insert(graph, None);
    }

    pub fn forget(&mut self, graph: GraphId) {
        if let Some(Some(pool)) = self.settled.remove(&graph)
            && self.sole_users.get(&pool) == Some(&graph)
        {
            self.sole_users.remove(&pool);
        }
    }

    pub fn take_forgotten(&mut self) -> usize {
        self.settled.take_forgotten()
            + self.sole_users.take_forgotten()
            + self.shared.take_forgotten()
    }

    /// After a cut, each graph's pool is told again.
    pub fn cut(&mut self) {
        (self.settled, self.sole_users) = Default::default();
    }

    /// A capture has made a pool for itself, perhaps at the address of an earlier one.
    pub fn created(&mut self, pool: PoolId) {
        self.shared.remove(&pool);
        self.sole_users.remove(&pool);
    }

    /// Something else than its first graph uses the pool. Gives the correction that this calls for.
    pub fn share(&mut self, pool: PoolId) -> Option<Kind> {
        self.shared.insert(pool, ());
        let graph = self.sole_users.remove(&pool)?;
        Some(Kind::GraphPool { graph, pool, sole_user: false })
    }

    /// What to say of a graph that uses `pool`, and that seems to be `alone` in it.
    pub fn assign(&mut self, graph: GraphId, pool: PoolId, alone: bool) -> SmallVec<[Kind; 2]> {
        self.forget(graph);
        self.settled.insert(graph, Some(pool));
        let is_free = self.shared.get(&pool).is_none() && self.sole_users.get(&pool).is_none();
        let sole_user = alone && is_free;
        let correction = if sole_user {
            self.sole_users.insert(pool, graph);
            None
        } else {
            self.share(pool)
        };
        correction.into_iter().chain([Kind::GraphPool { graph, pool, sole_user }]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POOL: PoolId = PoolId(7);
    const FIRST: GraphId = GraphId(1);
    const SECOND: GraphId = GraphId(2);

    fn told(graph: GraphId, sole_user: bool) -> Kind {
        Kind::GraphPool { graph, pool: POOL, sole_user }
    }

    #[test]
    fn a_second_user_takes_back_what_was_said_of_the_first() {
        let mut users = Users::default();
        assert_eq!(users.assign(FIRST, POOL, true)[..], [told(FIRST, true)]);
        assert_eq!(users.assign(SECOND, POOL, true)[..], [told(FIRST, false), told(SECOND, false)]);
    }

    #[test]
    fn a_pool_stays_shared_until_a_new_one_takes_its_address() {
        let mut users = Users::default();
        users.assign(FIRST, POOL, true);
        assert_eq!(users.share(POOL), Some(told(FIRST, false)));
        users.cut();
        assert!(!users.is_settled(FIRST));
        assert_eq!(users.assign(FIRST, POOL, true)[..], [told(FIRST, false)]);
        users.created(POOL);
        assert_eq!(users.assign(SECOND, POOL, true)[..], [told(SECOND, true)]);
        users.forget(SECOND);
        assert_eq!(users.share(POOL), None);
    }
}
