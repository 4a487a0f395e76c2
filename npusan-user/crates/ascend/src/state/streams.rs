//! Stream handles to ids, and which context and device each stream is in.

use npusan_activity::limit::Overflows;
use npusan_activity::{Kind, StreamId, StreamInfo, limit};
use rustc_hash::FxHashMap;

use super::HandleMap;
use super::handle_map::LASTING_HANDLES;

limit!(STREAM_HANDLES = "stream handles": 16384, "streams of a process that have not been destroyed",
    Hides("Further ones count as the default stream"));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeviceContext {
    /// The handle of a context that the program created; 0 for a device's default one.
    pub handle: u64,
    pub device: u16,
}

impl DeviceContext {
    pub fn default_of(device: u16) -> Self {
        Self { handle: 0, device }
    }

    /// No handle is as small as a device's number.
    pub fn id(self) -> u64 {
        if self.handle == 0 { self.device.into() } else { self.handle }
    }
}

#[derive(Default)]
pub struct Streams {
    by_handle: FxHashMap<u64, (StreamId, StreamInfo)>,
    /// What the null handle means in each context; under `None`, in a context that was not seen.
    defaults: Vec<(Option<DeviceContext>, StreamId)>,
    contexts: HandleMap<u64, DeviceContext>,
    count: u32,
    /// How often a handle has not fitted, since that was last reported.
    left_out: usize,
    /// The definitions that the report has not been given yet.
    definitions: Vec<Kind>,
}

/// In each method, `current` is the context of the thread that makes the call, if that is known.
impl Streams {
    /// The stream that a thread means by `handle`.
    pub fn resolve(&mut self, handle: u64, current: Option<DeviceContext>) -> StreamId {
        if let Some(&(stream, _)) = self.by_handle.get(&handle).filter(|_| handle != 0) {
            stream
        } else if handle != 0 && self.admit(handle) {
            self.add(StreamInfo { handle, ..StreamInfo::default() })
        } else {
            self.default_stream(current)
        }
    }

    /// Notes that a stream is in the default context of `device`, unless its device is known.
    pub fn locate(&mut self, handle: u64, device: u16) {
        if let Some((stream, info)) = self.by_handle.get_mut(&handle)
            && info.device.is_none()
        {
            (info.device, info.context) =
                (Some(device), Some(DeviceContext::default_of(device).id()));
            self.definitions.push(Kind::Stream { stream: *stream, info: *info });
        }
    }

    pub fn device_of(&self, stream: StreamId) -> Option<u16> {
        self.by_handle.values().find(|(id, _)| *id == stream)?.1.device
    }

    pub fn create(&mut self, handle: u64, unsynced: bool, current: Option<DeviceContext>) {
        if self.admit(handle) {
            self.add(StreamInfo { unsynced, ..describe(handle, current) });
        }
    }

    /// Notes that `handle` is another name for the null handle.
    pub fn alias_default(&mut self, handle: u64, current: Option<DeviceContext>) {
        let known = (self.default_stream(current), describe(handle, current));
        if self.admit(handle) {
            self.by_handle.insert(handle, known);
        }
    }

    pub fn destroy(&mut self, handle: u64) -> Option<StreamId> {
        self.by_handle.remove(&handle).map(|(stream, _)| stream)
    }

    pub fn context(&self, handle: u64) -> Option<DeviceContext> {
        self.contexts.get(&handle).copied()
    }

    pub fn name_context(&mut self, handle: u64, context: DeviceContext) {
        self.contexts.insert(handle, context);
    }

    /// Gives the context, if it was known. Its handle may come back with another default stream.
    pub fn destroy_context(&mut self, handle: u64) -> Option<DeviceContext> {
        let context = self.contexts.remove(&handle)?;
        self.defaults.retain(|(known, _)| *known != Some(context));
        Some(context)
    }

    /// The definitions of the streams that are new, or better known, since the last call.
    pub fn take_definitions(&mut self) -> impl Iterator<Item = Kind> {
        self.definitions.drain(..)
    }

    pub fn count_forgotten(&mut self, overflows: &mut Overflows) {
        overflows.count(&LASTING_HANDLES, self.contexts.take_forgotten());
        overflows.count(&STREAM_HANDLES, std::mem::take(&mut self.left_out));
    }

    fn admit(&mut self, handle: u64) -> bool {
        let has_room = STREAM_HANDLES.has_room_for(&self.by_handle, &handle);
        self.left_out += usize::from(!has_room);
        has_room
    }

    /// Taking two streams for one can only hide a race, while taking one for two would invent one.
    /// So a context that was not seen is taken to be one that was, and the other way round.
    fn default_stream(&mut self, current: Option<DeviceContext>) -> StreamId {
        let defaults = &mut self.defaults;
        let same = defaults.iter().position(|(known, _)| *known == current);
        let maybe = || defaults.iter().position(|(known, _)| known.is_none() || current.is_none());
        if let Some(index) = same.or_else(maybe) {
            defaults[index].0 = defaults[index].0.or(current);
            return defaults[index].1;
        }
        let stream = self.add(describe(0, current));
        self.defaults.push((current, stream));
        stream
    }

    fn add(&mut self, info: StreamInfo) -> StreamId {
        let stream = StreamId(self.count);
        self.count += 1;
        if info.handle != 0 {
            self.by_handle.insert(info.handle, (stream, info));
        }
        self.definitions.push(Kind::Stream { stream, info });
        stream
    }
}

fn describe(handle: u64, context: Option<DeviceContext>) -> StreamInfo {
    let device = context.map(|context| context.device);
    StreamInfo { handle, device, context: context.map(DeviceContext::id), unsynced: false }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_past_the_limit_is_the_default_one_and_is_counted() {
        let (mut streams, mut overflows) = (Streams::default(), Overflows::default());
        let handles = 1..=STREAM_HANDLES.size as u64;
        let last = handles.map(|handle| streams.resolve(handle, None)).last();
        assert_ne!(last, Some(streams.resolve(0, None)));
        assert_eq!(streams.resolve(1 << 40, None), streams.resolve(0, None));
        streams.count_forgotten(&mut overflows);
        assert!(overflows.iter().map(|it| (&*it.limit, it.count)).eq([("stream handles", 1)]));
    }
}
