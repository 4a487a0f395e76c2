"""The fixtures of the end-to-end tests, which `cargo xtask test` runs."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import ForkServer, Npusan, Target
from service import WORKER

# Under nohup npusan would ignore SIGHUP too. Unlike that, a handler does not pass through exec.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


def setting(name):
    assert name in os.environ, f"{name} is not set: run these tests with `cargo xtask test`"
    return os.environ[name]


@pytest.fixture(scope="session")
def npusan(tmp_path_factory):
    assert os.geteuid() == 0, "these tests attach real probes, so they need root"
    npusan = Npusan(Path(setting("NPUSAN")).resolve(), tmp_path_factory.mktemp("npusan"))
    yield npusan
    npusan.close()


@pytest.fixture
def start():
    """start(command, env=None) gives a Target, which does not outlive the test."""
    targets = []

    def start(command, env=None, **popen):
        targets.append(Target.start(command, env, **popen))
        return targets[-1]

    yield start
    for target in targets:
        target.kill()


@pytest.fixture(scope="session")
def fork_servers():
    servers = {}
    yield servers
    for server in servers.values():
        server.close()


@pytest.fixture
def start_torch(fork_servers):
    """start_torch(script, *args, env=None) is `start` for a torch_npu program, and far quicker.

    Each distinct `env` costs one import of torch.
    """
    targets = []

    def start(*argv, env=None):
        key = frozenset((env or {}).items())
        if key not in fork_servers:
            fork_servers[key] = ForkServer(env)
        targets.append(fork_servers[key].start(*argv))
        return targets[-1]

    yield start
    for target in targets:
        target.kill()


@pytest.fixture(scope="session")
def compile_acl(tmp_path_factory):
    """compile_acl(source, *flags) builds a C or C++ file against the simulated CANN."""
    folder, built = tmp_path_factory.mktemp("acl"), {}

    def build(source, *flags):
        if (source, flags) not in built:
            program = folder / f"{source.stem}-{len(built)}"
            libraries = setting("NPUSAN_SIM_LIB")
            command = [
                "c++" if source.suffix == ".cpp" else "cc",
                source,
                "-o",
                program,
                "-pthread",
            ]
            command += [
                "-I",
                setting("NPUSAN_SIM_INCLUDE"),
                "-L",
                libraries,
                f"-Wl,-rpath-link,{libraries}",
            ]
            subprocess.run(
                [*command, *flags, "-lopapi", "-lnnopbase", "-lascendcl", "-lruntime"], check=True
            )
            built[source, flags] = program
        return built[source, flags]

    return build


@pytest.fixture(scope="session")
def worker_program(compile_acl):
    """service/worker.c"""
    return compile_acl(WORKER)


@pytest.fixture
def start_worker(start, worker_program):
    """start_worker(*words, env=None) gives that program, once it is ready."""

    def start_worker(*words, env=None):
        worker = start([worker_program, *words], env)
        worker.expect()
        return worker

    return start_worker
