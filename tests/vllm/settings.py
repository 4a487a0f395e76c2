"""The options that the engine and the server share, as arguments of vLLM's `EngineArgs`."""

import argparse
from pathlib import Path
from typing import Any

MODELS = Path(__file__).parent / "models"
GRAPH_MODES = {"piecewise": "PIECEWISE", "full": "FULL_DECODE_ONLY"}
#: These fuse operators into kernels of Triton or of the plugin's own library.
FUSION_PASSES = ["fuse_muls_add", "fuse_norm_quant", "fuse_qknorm_rope"]


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", choices=["dense", "moe"])
    parser.add_argument("mode", choices=["eager", *GRAPH_MODES])
    parser.add_argument("--edit", action="append", default=[], help="a name from edits.py")
    parser.add_argument("--one-graph", action="store_true", help="capture one batch size, not two")
    parser.add_argument("--offload", action="store_true", help="prefetch weights from the host")
    parser.add_argument("--async-exponential", action="store_true", help="draw the noise early")
    return parser


def engine_arguments(options: argparse.Namespace) -> dict[str, Any]:
    arguments: dict[str, Any] = {
        "model": str(MODELS / options.model),
        "load_format": "dummy",
        "worker_extension_cls": "edits.WorkerExtension",
        "max_model_len": 128,
        "max_num_seqs": 4,
        "max_num_batched_tokens": 128,
        "kv_cache_memory_bytes": 8 << 20,
        "gpu_memory_utilization": 0.5,
        "additional_config": {
            "multistream_overlap_shared_expert": options.model == "moe",
            "enable_async_exponential": options.async_exponential,
            # Binding to CPUs asks npu-smi about the machine.
            "enable_cpu_binding": False,
            "ascend_compilation_config": dict.fromkeys(FUSION_PASSES, False),
        },
    }
    if options.mode == "eager":
        arguments["enforce_eager"] = True
    else:
        arguments["compilation_config"] = {
            "cudagraph_mode": GRAPH_MODES[options.mode],
            "cudagraph_capture_sizes": [4] if options.one_graph else [1, 4],
        }
    if options.offload:
        arguments |= {"offload_group_size": 1, "offload_num_in_group": 1}
    return arguments
