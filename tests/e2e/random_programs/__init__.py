"""Random torch_npu programs, and a naive oracle that knows nothing of how npusan works."""
