"""Changes the few parts of vLLM-Ascend that cannot run on the simulator, as their modules load.

Python imports this file at start-up, so the changes also reach a server's workers. None of them
adds or removes a wait.
"""

import sys
from types import ModuleType

from wrapt import register_post_import_hook

# vLLM imports torchvision, whose wheel is built for CUDA. Its Python runs without the extension,
# apart from this module, which describes the extension's operators.
sys.modules["torchvision._meta_registrations"] = ModuleType("torchvision._meta_registrations")


def replace_triton_kernel(block_table: ModuleType) -> None:
    """Triton for Ascend needs CANN's compiler. Only this kernel has no fallback in the plugin."""
    from triton_stand_in import Kernel

    vars(block_table)["_compute_slot_mapping_kernel"] = Kernel("_compute_slot_mapping_kernel")


def skip_shared_expert_comparison(fused_moe: ModuleType) -> None:
    """The plugin compares the results of operators that the simulator does not compute."""
    fused_moe.AscendFusedMoE._validate_shared_expert_consistency = lambda _: None


for module, change in {
    "vllm_ascend.worker.block_table": replace_triton_kernel,
    "vllm_ascend.ops.fused_moe.fused_moe_0_23_0": skip_shared_expert_comparison,
}.items():
    register_post_import_hook(change, module)
