//! Raw records to activities in program order. All knowledge of CANN and torch_npu is here.

pub mod operators;
