"""Checks of the simulator through torch_npu: `python on_torch.py NAME...` runs those named.

They share a process, since importing torch takes seconds. Each prints `passed NAME` or its error.
"""

import ctypes
import sys
import tempfile
import traceback
from contextlib import contextmanager

import acl
import pytest
import torch
import torch.distributed as dist
import torch_npu
from torch.nn import functional

npu = torch.npu
sim = ctypes.CDLL("libruntime.so")

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
INTEGERS = (torch.int64, torch.int32)

# Each takes a strided 4x6 matrix and a row of 6 with no zero in it.
ANY_TYPE = {
    "add": lambda a, b: (a + b, a + 2, torch.add(a, b, alpha=3), a.clone().add_(b)),
    "sub": lambda a, b: (a - b, a - 2, 2 - a, -a, a.abs(), a.clone().sub_(1)),
    "mul": lambda a, b: (a * b, a * 3, a.clone().mul_(b), a**2),
    "floor": lambda a, b: (a // b, a % b, torch.div(a, 2, rounding_mode="trunc")),
    "compare": lambda a, b: (a == b, a != 1, a < b, a <= 0, a > 1, a >= b),
    "logic": lambda a, b: (~(a > 0), (a > 0) & (b > 1), (a > 0) | (b > 1), torch.logical_not(a)),
    "fill": lambda a, b: (a.clone().fill_(3), torch.zeros_like(a), torch.ones_like(b)),
    "cast": lambda a, b: (a.to(torch.float16), a.to(torch.int8), a.bool(), a.t().contiguous()),
    "reduce": lambda a, b: (a.sum(), a.sum(0), a.max(), *a.max(1), a.argmax(-1), a.amin(0)),
    "truth": lambda a, b: ((a > 3).any(), (a > -9).all(), (a > 0).any(1), (a > 0).sum()),
    "join": lambda a, b: (torch.cat([a, b[None]]), torch.stack([b, b], 1), b.repeat(2, 2)),
    "sort": lambda a, b: (*a.sort(stable=True, descending=True), a.topk(2, 0)[0], a.cumsum(1)),
    "choose": lambda a, b: (torch.where(a > 0, a, b), a.masked_fill(a > 0, 5), a.clamp(-1, 2)),
    "index": lambda a, b: (a[:, b.long()], a[b.long() - 1], a.index_select(1, b.long())),
    "gather": lambda a, b: (a.gather(1, b.long()[None]), a.scatter(1, b.long()[None, :2], 9)),
    "add_at": lambda a, b: (a.scatter_add(1, b.long()[None], a), a.index_add(1, b.long(), a)),
    "copy_at": lambda a, b: (a.index_copy(0, b.long()[:1] - 1, b[None]),),
    "shuffle": lambda a, b: (torch.randperm(9, device=a.device).sort()[0],),
    "mask": lambda a, b: (a[a > 0], (a > 0).nonzero(), a.masked_select(a < 0)),
    "shape": lambda a, b: (a.tril(), a.triu(1), a.flip(1), functional.pad(a, (1, -2, 0, 1))),
    "arange": lambda a, b: (torch.arange(1, 9, 2, dtype=a.dtype, device=a.device),),
}
FLOATS_ONLY = {
    "div": lambda a, b: (a / b, a / 4, a.clone().div_(b), a.mean(1), a.lerp(b, 0.25)),
    "unary": lambda a, b: (a.exp(), b.log(), b.sqrt(), a.tanh(), a.sigmoid(), a.relu()),
    "matmul": lambda a, b: (a @ a.t(), a @ b, a[None] @ a.t(), torch.addmm(b, a.t(), a)),
    "batched": lambda a, b: (torch.baddbmm(b, a.t()[None], a[None], alpha=2),),
    "layers": lambda a, b: (a.softmax(1), a.log_softmax(0), functional.layer_norm(a, (6,), b, b)),
    "embedding": lambda a, b: (functional.embedding(b.long() - 1, a), a.norm(dim=1)),
    "foreach": lambda a, b: (
        *torch._foreach_add([a, b], [a, b], alpha=2),
        *torch._foreach_mul([a, b], 3),
        *torch._foreach_div([a, b], [2, 4]),
        *torch._foreach_neg([a, b]),
        *torch._foreach_addcdiv([b], [b], [b], [0.5]),
    ),
}


@contextmanager
def delay(name, micros):
    npu.synchronize()
    sim.sim_set_delay(name.encode(), micros)
    yield
    npu.synchronize()
    sim.sim_set_delay(name.encode(), 0)


def operators_agree_with_the_cpu():
    torch.manual_seed(0)
    wrong = {}
    for dtype in FLOATS + INTEGERS:
        cases = ANY_TYPE | (FLOATS_ONLY if dtype in FLOATS else {})
        # The second round hits the executor cache, with other tensors.
        for name, compute in [*cases.items()] * 2:
            wide, row = torch.randint(-4, 5, (7, 9)).to(dtype), torch.randint(1, 5, (6,)).to(dtype)
            wanted = compute(wide[1:, 1::2].t(), row)
            got = [it.cpu() for it in compute(wide.npu()[1:, 1::2].t(), row.npu())]
            near = {"atol": 0.05, "rtol": 0.02} if dtype in FLOATS[1:] else {}
            try:
                torch.testing.assert_close(got, list(wanted), **near)
            except AssertionError as error:
                wrong[name, dtype] = error
    assert not wrong, "\n".join(f"{case}: {error}" for case, error in wrong.items())


def wide_integers_are_exact():
    value = torch.tensor([2**62 + 1], device="npu")
    assert (value - 2).item() == 2**62 - 1


def a_race_gives_wrong_numbers_and_its_fix_right_ones():
    def sample(record):
        main, side = npu.current_stream(), npu.Stream()
        probs = torch.ones(4, 64, device="npu")
        with delay("aclnnInplaceDiv", 200_000):
            for divisor in (2, 4):
                with npu.stream(side):
                    noise = torch.empty_like(probs).fill_(divisor)
                main.wait_stream(side)
                probs.div_(noise)
                if record:
                    noise.record_stream(main)
                del noise
        return probs[0, 0].item()

    assert sample(record=False) == 1 / 16
    assert sample(record=True) == 1 / 8


def a_second_device_computes():
    first = torch.ones(4, device="npu:0")
    with npu.device(1):
        second = first.to("npu:1") + 1
        assert (second.device.index, second.sum().item()) == (1, 8)
    assert (second.to("npu:0") + first).sum().item() == 12


def memory_runs_out():
    with pytest.raises(RuntimeError, match="out of memory"):
        torch.empty(npu.mem_get_info()[1], dtype=torch.uint8, device="npu")
    assert torch.ones(2, device="npu").sum().item() == 2


def atb_operators_reach_the_device():
    launches = []
    body = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_size_t), ctypes.c_size_t)(
        lambda block, _: launches.append(block[:5]) or 0
    )
    sim.sim_set_kernel(b"ReshapeAndCacheOperation", body)
    key, cache = torch.ones(2, 1, 16).half().npu(), torch.ones(2, 16, 1, 16).half().npu()
    slots = torch.zeros(2, dtype=torch.int32).npu()
    torch_npu._npu_reshape_and_cache(key, key, cache, cache, slots)
    npu.synchronize()
    sim.sim_set_kernel(b"ReshapeAndCacheOperation", None)
    assert launches == [[it.data_ptr() for it in (key, key, cache, cache, slots)]]


def a_graph_runs_only_when_replayed():
    x, graph, side = torch.zeros(4, device="npu"), npu.NPUGraph(), npu.Stream()
    with npu.graph(graph):
        side.wait_stream(npu.current_stream())
        with npu.stream(side):
            x.add_(1)
        npu.current_stream().wait_stream(side)
        doubled = x * 2
    assert x[0].item() == 0
    for _ in range(3):
        graph.replay()
    assert doubled[0].item() == 6


def an_external_event_gates_an_updated_graph():
    x, graph, side = torch.zeros(4, device="npu"), npu.NPUGraph(), npu.Stream()
    gate = npu.ExternalEvent()
    with npu.graph(graph):
        stream = npu.current_stream()
        gate.wait(stream)
        gate.reset(stream)
        npu.graph_task_group_begin(stream)
        x.add_(1)
        group = npu.graph_task_group_end(stream)
    for amount in (10, 100):
        graph.replay()
        with npu.stream(side):
            npu.graph_task_update_begin(side, group)
            x.add_(amount)
            npu.graph_task_update_end(side)
            gate.record(side)
        npu.synchronize()
    assert x[0].item() == 110


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    tokens = {"vocab_size": 64, "bos_token_id": 0, "eos_token_id": 0}
    config = GPT2Config(n_layer=2, n_embd=32, n_head=2, **tokens)
    return GPT2LMHeadModel(config).npu()


def gpt2_generates():
    prompt = torch.tensor([[1, 2, 3]], device="npu")
    model = gpt2().eval()
    for sample in (False, True):
        text = model.generate(prompt, min_new_tokens=4, max_new_tokens=4, do_sample=sample)
        assert (text.shape, text[0, :3].tolist()) == ((1, 7), [1, 2, 3])


def a_training_step_changes_the_weights():
    with tempfile.TemporaryDirectory() as folder:
        store = dist.FileStore(f"{folder}/store", 1)
        dist.init_process_group("hccl", store=store, rank=0, world_size=1)
        model = torch.nn.parallel.DistributedDataParallel(gpt2(), device_ids=[0])
        optimizer = torch.optim.AdamW(model.parameters())
        weights = model.module.lm_head.weight
        tokens, before = torch.arange(8, device="npu")[None], weights.detach().cpu()
        for _ in range(2):
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        assert not torch.equal(weights.detach().cpu(), before)
        dist.destroy_process_group()


def pyacl_copies_from_the_device():
    device_to_host, x, host = 2, torch.arange(4.0).npu(), torch.zeros(4)
    npu.synchronize()
    assert acl.rt.memcpy(host.data_ptr(), 16, x.data_ptr(), 16, device_to_host) == 0
    assert host.tolist() == [0, 1, 2, 3]


def a_fault_surfaces_at_the_next_sync():
    x = torch.ones(4, device="npu")
    npu.synchronize()
    sim.sim_set_fault(b"aclnnInplaceMuls")
    x.mul_(2)
    with pytest.raises(RuntimeError, match="507015"):
        npu.synchronize()


if __name__ == "__main__":
    for check in sys.argv[1:]:
        try:
            globals()[check]()
            print("passed", check, flush=True)
        except (Exception, pytest.fail.Exception):  # noqa: BLE001
            traceback.print_exc()
