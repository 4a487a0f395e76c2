//! Stream handles to ids, and which context and device each stream is in.

use npusan_activity::{Kind, StreamId, StreamInfo};
use rustc_hash::FxHashMap;

use super::context::Cx;
use super::program::Handles;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context {
    /// The handle of a context that the program created; 0 for a device's default one.
    pub handle: u64,
    pub device: u16,
}

impl Context {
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
    defaults: Vec<(Option<Context>, StreamId)>,
    pub contexts: Handles<u64, Context>,
    count: u32,
}

impl Cx<'_> {
    /// The stream that the thread means by `handle`.
    pub fn stream(&mut self, handle: u64) -> StreamId {
        if handle == 0 {
            return self.default_stream();
        }
        match self.program.streams.by_handle.get(&handle) {
            Some(&(stream, _)) => stream,
            None => self.new_stream(StreamInfo { handle, ..StreamInfo::default() }),
        }
    }

    /// As `stream`, for one of torch_npu's, which are in their device's default context.
    pub fn stream_on(&mut self, handle: u64, device: u16) -> StreamId {
        let stream = self.stream(handle);
        if let Some((_, info)) = self.program.streams.by_handle.get_mut(&handle)
            && info.device.is_none()
        {
            (info.device, info.context) = (Some(device), Some(Context::default_of(device).id()));
            let info = *info;
            self.define(Kind::Stream { stream, info });
        }
        stream
    }

    /// As `stream`, for one that the thread gives an operator to, and so is on its current device.
    pub fn stream_here(&mut self, handle: u64) -> StreamId {
        match self.thread.context {
            Some(Context { handle: 0, device }) => self.stream_on(handle, device),
            _ => self.stream(handle),
        }
    }

    pub fn device_of(&self, stream: StreamId) -> Option<u16> {
        let mut known = self.program.streams.by_handle.values();
        known.find(|(id, _)| *id == stream)?.1.device
    }

    /// A stream that the thread has just created.
    pub fn created_stream(&mut self, handle: u64, unsynced: bool) {
        self.new_stream(StreamInfo { unsynced, ..self.in_current_context(handle) });
    }

    /// `handle` is another name for the null handle.
    pub fn default_stream_is(&mut self, handle: u64) {
        let known = (self.default_stream(), self.in_current_context(handle));
        self.program.streams.by_handle.insert(handle, known);
    }

    pub fn destroyed_stream(&mut self, handle: u64) {
        if let Some((stream, _)) = self.program.streams.by_handle.remove(&handle) {
            self.emit(Kind::StreamDestroyed { stream });
        }
    }

    /// Gives the context, if it was known. Its handle may come back with another default stream.
    pub fn destroyed_context(&mut self, handle: u64) -> Option<Context> {
        let context = self.program.streams.contexts.remove(&handle)?;
        self.program.streams.defaults.retain(|(known, _)| *known != Some(context));
        self.thread.context.take_if(|current| *current == context);
        Some(context)
    }

    /// Taking two streams for one can only hide a race, while taking one for two would invent one.
    /// So a context that was not seen is taken to be one that was, and the other way round.
    fn default_stream(&mut self) -> StreamId {
        let context = self.thread.context;
        let defaults = &mut self.program.streams.defaults;
        let same = defaults.iter().position(|(known, _)| *known == context);
        let maybe = || defaults.iter().position(|(known, _)| known.is_none() || context.is_none());
        if let Some(index) = same.or_else(maybe) {
            defaults[index].0 = defaults[index].0.or(context);
            return defaults[index].1;
        }
        let stream = self.new_stream(self.in_current_context(0));
        self.program.streams.defaults.push((context, stream));
        stream
    }

    fn in_current_context(&self, handle: u64) -> StreamInfo {
        let context = self.thread.context;
        let device = context.map(|context| context.device);
        StreamInfo { handle, device, context: context.map(Context::id), unsynced: false }
    }

    fn new_stream(&mut self, info: StreamInfo) -> StreamId {
        let streams = &mut self.program.streams;
        let stream = StreamId(streams.count);
        streams.count += 1;
        if info.handle != 0 {
            streams.by_handle.insert(info.handle, (stream, info));
        }
        self.define(Kind::Stream { stream, info });
        stream
    }
}
