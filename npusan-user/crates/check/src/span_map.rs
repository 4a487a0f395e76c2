pub use npusan_activity::SpanMap;
