"""A vLLM plug-in that lets its CPU platform use its DeepEP back ends, which it keeps for GPUs.

vLLM's managers and its prepare-and-finalize classes run as they are. Nothing here moves a token
between ranks.
"""

import importlib
import os
import socket

import torch

MOE = "vllm.model_executor.layers.fused_moe"


def register():
    listen_on_loopback()
    if backend := os.environ.get("UBEP_CHECK_BACKEND"):
        choose_experts(backend)
        if backend != "none":
            import_adapters()
            choose_manager(backend)
            importlib.import_module("tally").keep(os.environ["UBEP_CHECK_TALLY"])


def listen_on_loopback():
    """PyTorch's store listens on every interface, whatever host it is given."""

    def store(host_name, port, world_size=None, is_master=False, **options):
        if is_master and "master_listen_fd" not in options:
            listener = socket.create_server(("127.0.0.1", port))
            port, options["master_listen_fd"] = listener.getsockname()[1], listener.detach()
        return torch.distributed.TCPStore(host_name, port, world_size, is_master, **options)

    for user in ("torch.distributed.rendezvous", "vllm.distributed.utils"):
        importlib.import_module(user).TCPStore = store


def choose_experts(backend):
    import experts

    kind = experts.Batched if backend == "deepep_low_latency" else experts.Flat
    importlib.import_module(f"{MOE}.oracle.unquantized").backend_to_kernel_cls = lambda _: [kind]


def import_adapters():
    factory = importlib.import_module(f"{MOE}.all2all_utils")
    for module, name in (
        ("deepep_ll", "DEEPEP_QUANT_BLOCK_SHAPE"),
        ("deepep_ll", "DeepEPLLPrepareAndFinalize"),
        ("deepep_ht", "DeepEPHTPrepareAndFinalize"),
        ("deepep_v2", "DeepEPV2PrepareAndFinalize"),
    ):
        adapter = importlib.import_module(f"{MOE}.prepare_finalize.{module}")
        setattr(factory, name, getattr(adapter, name))


def choose_manager(backend):
    from vllm.distributed.device_communicators import all2all

    # V2 asks for NCCL's version and for its GPU-initiated networking. Here there is no NCCL.
    all2all.has_deep_ep_v2 = lambda: True
    all2all.DeepEPV2All2AllManager._check_gin_support = lambda *_: None
    # The CPU communicator makes this manager for every back end, and logs that it falls back.
    all2all.AgRsAll2AllManager = {
        "deepep_low_latency": all2all.DeepEPLLAll2AllManager,
        "deepep_high_throughput": all2all.DeepEPHTAll2AllManager,
        "deepep_v2": all2all.DeepEPV2All2AllManager,
    }[backend]
