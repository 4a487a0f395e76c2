"""A decode loop in the style of vLLM-Ascend: `python decode.py [BUG…]`.

There is a graph for each batch size, all in one pool, and their outputs are held weakly. Inputs are
uploaded from pinned memory. Attention is a task group, which a side stream updates while an
external event holds the replay. The sampler's noise is made on another side stream.
"""

import os
import sys

import torch
import torch.nn.functional as functional
import torch_npu
from extension import Kernel
from tensors import weak

npu = torch.npu
LAYERS, WIDTH, VOCABULARY, CONTEXT, BATCHES, STEPS = 8, 16, 32, 16, (4, 2, 1), 12
BUGS = {"refill": "host_buffer_race", "early": "data_race", "noise": "missing_record_stream"}


def parameter(*shape):
    return (torch.randn(shape) / 4).npu()


class Layer:
    def __init__(self):
        self.norm = parameter(WIDTH)
        self.query, self.up, self.down = (parameter(WIDTH, WIDTH) for _ in range(3))
        self.keys = parameter(CONTEXT, WIDTH)

    def attend(self, query, length, scores):
        # An update must not ask for a workspace, which would be freed while the graph holds it.
        torch.mul(query[:, :length], self.keys[0, :length], out=scores[:, :length])

    def forward(self, hidden, groups):
        query = torch_npu.npu_rms_norm(hidden, self.norm)[0] @ self.query
        rotated = query.clone()
        rope(query, rotated)
        scores = torch.zeros(len(hidden), CONTEXT, device="npu")
        stream, gate = npu.current_stream(), npu.ExternalEvent()
        gate.wait(stream)
        gate.reset(stream)
        npu.graph_task_group_begin(stream)
        self.attend(rotated, CONTEXT, scores)
        groups.append((self, npu.graph_task_group_end(stream), gate, weak(rotated), weak(scores)))
        hidden = hidden + scores.softmax(-1) @ self.keys
        normal = torch_npu.npu_rms_norm(hidden, self.norm)[0]
        return hidden + (normal @ self.up).relu() @ self.down


class Runner:
    def __init__(self):
        self.table, self.layers = parameter(VOCABULARY, WIDTH), [Layer() for _ in range(LAYERS)]
        self.staging = torch.zeros(max(BATCHES), dtype=torch.int64).pin_memory()
        self.tokens, self.sampled = self.staging.npu(), self.staging.clone().pin_memory()
        self.uploaded, self.pool = npu.Event(), npu.graph_pool_handle()
        self.graphs = {batch: self.capture(batch) for batch in BATCHES}

    def capture(self, batch):
        graph, groups = npu.NPUGraph(), []
        with npu.graph(graph, pool=self.pool):
            hidden = functional.embedding(self.tokens[:batch], self.table)
            for layer in self.layers:
                hidden = layer.forward(hidden, groups)
            logits = weak(hidden @ self.table.t())
        return graph, groups, logits

    def upload(self, step):
        if bug != "refill":
            self.uploaded.synchronize()
        self.staging.fill_(step % VOCABULARY)
        self.tokens.copy_(self.staging, non_blocking=True)
        self.uploaded.record()

    def forward(self, batch, length):
        graph, groups, logits = self.graphs[batch]
        # The last replay must have taken its gates before they are opened again.
        updater.wait_stream(main)
        graph.replay()
        with npu.stream(updater):
            for layer, group, gate, query, scores in groups:
                npu.graph_task_update_begin(updater, group)
                layer.attend(query, length, scores)
                npu.graph_task_update_end(updater)
                gate.record(updater)
        return logits

    def sample(self, logits):
        # The noise is made ahead, while the model still runs, so no wait protects its block.
        with npu.stream(sampler):
            noise = torch.empty_like(logits).fill_(2)
        if bug != "early":
            sampler.wait_stream(main)
        with npu.stream(sampler):
            probs = logits.softmax(-1)
        main.wait_stream(sampler)
        chosen = (probs / noise).argmax(-1)
        probs.record_stream(main)
        if bug != "noise":
            noise.record_stream(main)
        self.sampled[: len(chosen)].copy_(chosen, non_blocking=True)


@torch.inference_mode()
def decode():
    runner = Runner()
    for step in range(STEPS):
        runner.upload(step)
        runner.sample(runner.forward(BATCHES[step % len(BATCHES)], step + 1))
    npu.synchronize()


# Each bug gets a process of its own, forked before the device is first used.
for bug in sys.argv[1:] or [None]:
    if os.fork() == 0:
        main, updater, sampler = npu.current_stream(), npu.Stream(), npu.Stream()
        rope = Kernel("triton_rope")
        decode()
        print("case", bug, os.getpid(), BUGS.get(bug, ""))
        break
    os.wait()
