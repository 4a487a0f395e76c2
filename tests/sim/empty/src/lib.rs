//! A library that torch_npu is linked to but calls nothing in.
