//! Stream handles to ids, and which context and device each stream is in.

use npusan_activity::{Kind, StreamId, StreamInfo};
use rustc_hash::FxHashMap;

use super::HandleMap;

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
    /// The definitions that the report has not been given yet.
    definitions: Vec<Kind>,
}

/// In each method, `current` is the context of the thread that makes the call, if that is known.
impl Streams {
    /// The stream that a thread means by `handle`.
    pub fn resolve(&mut self, handle: u64, current: Option<DeviceContext>) -> StreamId {
        match self.by_handle.get(&handle) {
            _ if handle == 0 => self.default_stream(current),
            Some(&(stream, _)) => stream,
            None => self.add(StreamInfo { handle, ..StreamInfo::default() }),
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
        self.add(StreamInfo { unsynced, ..describe(handle, current) });
    }

    /// Notes that `handle` is another name for the null handle.
    pub fn alias_default(&mut self, handle: u64, current: Option<DeviceContext>) {
        let known = (self.default_stream(current), describe(handle, current));
        self.by_handle.insert(handle, known);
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

    pub fn take_forgotten(&mut self) -> usize {
        self.contexts.take_forgotten()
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
