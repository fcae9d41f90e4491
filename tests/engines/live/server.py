"""Starts `vllm serve` on loopback, asks it for completions, and ends all of its processes."""

import contextlib
import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import psutil

START_LIMIT_S = 900
ANSWER_LIMIT_S = 600
FLAGS = (
    "--host 127.0.0.1 --dtype bfloat16 --enforce-eager --no-enable-prefix-caching "
    "--max-model-len 128 --max-num-batched-tokens 128 --max-num-seqs 8 "
    "--kv-cache-memory-bytes 268435456"
)
SETTINGS = {
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_USE_V2_MODEL_RUNNER": "0",  # the newer runner needs Triton
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
}


class Failure(Exception):
    pass


class Server:
    def __init__(self, process, port):
        self.process = process
        self.url = f"http://127.0.0.1:{port}"
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def members(self):
        """By process group, which also finds those whose parent has died."""
        for process in psutil.process_iter():
            with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):
                ours = os.getpgid(process.pid) == self.process.pid
                if ours and process.status() != psutil.STATUS_ZOMBIE:
                    yield process

    def wait_until_ready(self):
        deadline = time.monotonic() + START_LIMIT_S
        while time.monotonic() < deadline:
            if self.process.poll() is not None:
                raise Failure(f"the server ended with status {self.process.returncode}")
            with contextlib.suppress(OSError), self.opener.open(f"{self.url}/health", timeout=5):
                return
            time.sleep(1)
        raise Failure(f"the server was not ready after {START_LIMIT_S} s")

    def check_loopback(self):
        addresses = [
            link.laddr
            for process in self.members()
            for link in process.net_connections("tcp")
            if link.status == psutil.CONN_LISTEN
        ]
        if not any(self.url.endswith(f":{address.port}") for address in addresses):
            raise Failure("the server's sockets cannot be seen, so they cannot be checked")
        for address in addresses:
            if not ipaddress.ip_address(address.ip).is_loopback:
                raise Failure(f"the server listens on {address.ip}, not on loopback")

    def complete(self, rank, **fields):
        request = urllib.request.Request(
            f"{self.url}/v1/completions",
            json.dumps({"temperature": 0, "return_token_ids": True, **fields}).encode(),
            {"Content-Type": "application/json", "X-data-parallel-rank": str(rank)},
        )
        with self.opener.open(request, timeout=ANSWER_LIMIT_S) as answer:
            return json.load(answer)["choices"][0]

    def stop(self):
        # The first signal lets vLLM remove its shared memory.
        for number in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)
            deadline = time.monotonic() + 20
            while any(self.members()) and time.monotonic() < deadline:
                time.sleep(0.2)
        self.process.wait(20)


@contextlib.contextmanager
def serve(model, flags, settings, log):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # So that the server ends even if this process is killed outright.
    vllm = ["setpriv", "--pdeathsig", "TERM", Path(sys.executable).with_name("vllm")]
    with log.open("w") as output:
        process = subprocess.Popen(
            [*vllm, "serve", model, "--port", str(port), *FLAGS.split(), *flags],
            env=os.environ | SETTINGS | settings,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    server = Server(process, port)
    try:
        server.wait_until_ready()
        server.check_loopback()
        yield server
    except (Failure, OSError) as failure:
        raise Failure(f"{failure}; see {log}") from None
    finally:
        server.stop()
