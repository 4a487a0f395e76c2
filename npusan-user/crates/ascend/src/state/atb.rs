//! The ATB operations that are being executed, and those whose execution is split in two calls.

use npusan_activity::NameId;

use super::HandleMap;
use super::calls::CallStack;
use super::models::Sides;
use crate::output::Provenance;

#[derive(Default)]
pub struct Executions {
    by_thread: HandleMap<u32, Execution>,
    /// By operation, the tensors of its last call, if that call launched nothing.
    prelaunched: HandleMap<u64, Sides>,
}

/// One call of `Execute`.
pub struct Call {
    pub operation: u64,
    pub frame: u64,
    pub provenance: Provenance,
    pub name: NameId,
    /// The operation is a graph of operations, which can have streams and events of its own.
    pub composite: bool,
}

struct Execution {
    call: Call,
    sides: Sides,
    /// The stream of its first kernel.
    stream: Option<u64>,
    /// The tensors of an earlier call that launched nothing.
    prelaunched: Option<Sides>,
}

impl Executions {
    pub fn begin(&mut self, call: Call, sides: Sides) {
        let prelaunched = self.prelaunched.remove(&call.operation);
        self.by_thread
            .insert(call.provenance.thread, Execution { call, sides, stream: None, prelaunched });
    }

    /// Notes a kernel that `thread` launches. Gives the operation if it is to be counted now.
    pub fn launched(
        &mut self,
        thread: u32,
        calls: &mut CallStack,
        stream: u64,
    ) -> Option<(&Call, Sides)> {
        let execution = self.current(thread, calls)?;
        if let Some(first) = execution.stream {
            if first != stream {
                execution.sides = [None, None];
            }
            return None;
        }
        execution.stream = Some(stream);
        // The second call of a split execution runs on the tensors of the first.
        match execution.prelaunched.take() {
            Some(first) if execution.sides == [None, None] => execution.sides = first,
            Some(first) if execution.sides != first => execution.sides = [None, None],
            _ => {}
        }
        (!execution.call.composite).then(|| (&execution.call, std::mem::take(&mut execution.sides)))
    }

    /// Notes a record or a wait. Between an operation's kernels it orders only some of them, so the
    /// operation can no longer be checked as one piece of work.
    pub fn ordered(&mut self, thread: u32, calls: &mut CallStack) {
        if let Some(execution) = self.current(thread, calls).filter(|it| it.stream.is_some()) {
            execution.sides = [None, None];
        }
    }

    /// Ends the thread's call of `Execute`. Gives the name, the stream and the tensors of a launch
    /// that is still to be counted. The stream is `None` for a launch that was not seen.
    pub fn end(&mut self, thread: u32, succeeded: bool) -> Option<(NameId, Option<u64>, Sides)> {
        let Execution { call, sides, stream, prelaunched } = self.by_thread.remove(&thread)?;
        if stream.is_some() || !succeeded {
            return (stream.is_some() && call.composite).then_some((call.name, stream, sides));
        }
        self.prelaunched.insert(call.operation, sides);
        // The call before was not a first half after all, so it launched by a way that has no probe.
        prelaunched.map(|_| (call.name, None, [None, None]))
    }

    /// An operation that threw has left its entry behind, so its call must still be open.
    fn current(&mut self, thread: u32, calls: &mut CallStack) -> Option<&mut Execution> {
        self.by_thread.get_mut(&thread).filter(|it| calls.at_frame(it.call.frame).is_some())
    }
}
