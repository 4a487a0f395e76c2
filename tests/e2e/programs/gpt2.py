"""GPT-2 with random weights and the standard 12 layers, though narrow, as its users run it."""

import tempfile

import torch
import torch.distributed as dist
from transformers import GPT2Config, GPT2LMHeadModel


def _model(**options):
    torch.manual_seed(0)
    tokens = {"vocab_size": 64, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    config = GPT2Config(n_embd=8, n_head=2, n_positions=32, **tokens, **options)
    return GPT2LMHeadModel(config).npu()


def _generation(**options):
    model, prompt = _model(**options).eval(), torch.tensor([[1, 2, 3]], device="npu")
    yield
    for sample in (False, True):
        text = model.generate(prompt, min_new_tokens=6, max_new_tokens=6, do_sample=sample)
        assert text.shape == (1, 9)


def _training(**options):
    with tempfile.TemporaryDirectory() as folder:
        if not dist.is_initialized():
            dist.init_process_group("hccl", f"file://{folder}/store", rank=0, world_size=1)
        model = torch.nn.parallel.DistributedDataParallel(_model(**options), device_ids=[0])
        optimizer = torch.optim.AdamW(model.parameters())
        yield
        # DDP makes its buckets anew after the first step.
        for _ in range(2):
            tokens = torch.arange(1, 9)[None].pin_memory().to("npu", non_blocking=True)
            loss = model(tokens, labels=tokens).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            loss.item()


def generation():
    yield from _generation()


def generation_with_eager_attention():
    yield from _generation(attn_implementation="eager")


def training():
    yield from _training()


def training_with_eager_attention():
    yield from _training(attn_implementation="eager")
