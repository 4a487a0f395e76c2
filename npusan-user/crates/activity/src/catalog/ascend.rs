//! What the catalog knows of the names in torch_npu and CANN. Another runtime would add its own.

use super::Operation;

/// Parts of the names of the operators that show a language model's batch.
pub const OPERATIONS: &[(&str, Operation)] = &[
    ("aclnnEmbedding", Operation::Embedding),
    ("InferAttention", Operation::CachedAttention),
    ("PagedAttention", Operation::CachedAttention),
    ("SelfAttention", Operation::CachedAttention),
    ("IncreFlashAttention", Operation::CachedAttention),
    ("PromptFlashAttention", Operation::CachedAttention),
    ("aclnnArgMax", Operation::Sampling),
    ("aclnnMultinomial", Operation::Sampling),
];

/// Parts of the names of HCCL's calls between two ranks.
pub const POINT_TO_POINT: &[&str] = &["Send", "Recv"];

/// The framework's Python packages, as the start of a path below `site-packages`.
pub const PACKAGES: &[&str] = &["torch/", "torch_npu/"];

/// The starts of the file names of the framework's and the runtime's native libraries.
pub const LIBRARIES: &[&str] = &[
    "libtorch",
    "libc10",
    "libascend",
    "libacl",
    "libopapi",
    "libcust_opapi",
    "libnnopbase",
    "libruntime",
    "libhccl",
    "libatb",
    "libms_tools",
];

/// Ascend C generates a launcher for each kernel, and names it by one of these and the kernel's name.
pub const LAUNCHER_PREFIXES: &[&str] = &["aclrtlaunch_", "launch_and_profiling_"];
