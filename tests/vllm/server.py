"""Runs `vllm serve` with two tensor-parallel workers and random weights, and acts as its clients.

It takes the commands of `control.py` from its input. The server's log goes to standard error.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import control
import settings
from tokenizers import Tokenizer, models, pre_tokenizers

#: No other program can hold the port, since `enter` makes a network namespace.
HOST, PORT = "127.0.0.1", 8000
PROMPTS = ["Hi", "Once upon a time", "1 2 3"]
TOKENS = 8
SERVER_ENVIRONMENT = {
    # This opens /collective_rpc, through which edits reach the workers.
    "VLLM_SERVER_DEV_MODE": "1",
    # Forked workers do not import vLLM again.
    "VLLM_WORKER_MULTIPROC_METHOD": "fork",
}


def request(path: str, body: dict[str, Any] | None = None) -> bytes:
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"}
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    url = f"http://{HOST}:{PORT}{path}"
    with without_proxy.open(urllib.request.Request(url, data, headers)) as response:
        return bytes(response.read())


def complete(prompt: str) -> None:
    body = {"prompt": prompt, "max_tokens": TOKENS, "ignore_eos": True}
    answer = json.loads(request("/v1/completions", body))
    assert answer["usage"]["completion_tokens"] == TOKENS, answer


def edit(*names: str) -> None:
    request("/collective_rpc", {"method": "apply_edits", "args": names})


def steps_taken() -> tuple[int, int]:
    """The engine's own counts of all its steps, and of those that began a request."""
    page = request("/metrics").decode()

    def count(name: str) -> int:
        return int(float(re.findall(rf"(?m)^vllm:{name}_count\S* (\S+)", page)[0]))

    return count("iteration_tokens_total"), count("time_to_first_token_seconds")


def queue() -> str:
    before = steps_taken()
    for prompt in 2 * PROMPTS:
        complete(prompt)
    steps, prefills = (now - then for now, then in zip(steps_taken(), before, strict=True))
    return json.dumps({"prefill": prefills, "decode": steps - prefills})


class Clients:
    """Sends requests side by side, so that the server batches them."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(2 * len(PROMPTS))
        self._resting = threading.Event()
        self._steady: list[Future[None]] = []

    def work(self) -> None:
        list(self._threads.map(complete, PROMPTS))

    def load(self) -> None:
        self._resting.clear()
        self._steady = [self._threads.submit(self._repeat, prompt) for prompt in PROMPTS]

    def rest(self) -> None:
        self._resting.set()
        while self._steady:
            self._steady.pop().result()

    def _repeat(self, prompt: str) -> None:
        while not self._resting.is_set():
            complete(prompt)


def write_tokenizer(folder: Path) -> None:
    """Writes a tokenizer with a token for each byte, which fits the models' vocabulary."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def flags(arguments: dict[str, Any]) -> Iterator[str]:
    for name, value in arguments.items():
        yield "--" + name.replace("_", "-")
        if value is not True:
            yield value if isinstance(value, str) else json.dumps(value)


@contextmanager
def serving(arguments: dict[str, Any]) -> Iterator[int]:
    """Gives the server's PID once it answers."""
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", arguments.pop("model")]
    # The workers import `edits` from this folder.
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(Path(__file__).parent)])
    server = subprocess.Popen(
        ["setpriv", "--pdeathsig", "TERM", *command, *flags(arguments)],
        env=os.environ | SERVER_ENVIRONMENT | {"PYTHONPATH": path},
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
    )
    try:
        while not is_healthy():
            if server.poll() is not None:
                sys.exit(f"the server ended with {server.returncode}")
            time.sleep(0.2)
        yield server.pid
    finally:
        server.terminate()
        server.wait()


def is_healthy() -> bool:
    try:
        request("/health")
    except urllib.error.URLError:
        return False
    return True


def main() -> None:
    options = settings.parser(__doc__).parse_args()
    clients = Clients()
    with tempfile.TemporaryDirectory() as tokenizer:
        write_tokenizer(Path(tokenizer))
        own = {"tokenizer": tokenizer, "tensor_parallel_size": 2, "host": HOST, "port": PORT}
        with serving(settings.engine_arguments(options) | own) as pid:
            edit(*options.edit)
            clients.work()
            commands = {"work": clients.work, "load": clients.load, "rest": clients.rest}
            try:
                control.obey(pid, {**commands, "edit": edit, "queue": queue})
            finally:
                clients.rest()


if __name__ == "__main__":
    main()
