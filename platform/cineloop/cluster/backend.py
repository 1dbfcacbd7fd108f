"""The workers' process group. Ray Train's own listens on every interface; this keeps to Ray's, loopback on a laptop."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import psutil
import ray.train
import torch
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, get_device


class _Backend(Backend):
    share_cuda_visible_devices = True  # NCCL talks directly only to GPUs that it can see


@contextmanager
def _process_group() -> Iterator[None]:
    context, host, device = ray.train.get_context(), ray.util.get_node_ip_address(), get_device()
    rank, size = context.get_world_rank(), context.get_world_size()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if size == 1:
        yield
        return
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    with TemporaryDirectory() as folder:
        store = _rendezvous(rank, size, host, folder)
        backend = "nccl" if device.type == "cuda" else "gloo"
        torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
        yield
        # Not after an error: NCCL would wait for the other workers, and under gloo their errors would hide this one.
        torch.distributed.destroy_process_group()


def _rendezvous(rank: int, size: int, host: str, folder: str) -> torch.distributed.Store:
    """A file where the workers share a node, because PyTorch's TCP store asks the name server even about loopback."""
    if ray.train.get_context().get_local_world_size() == size:
        return torch.distributed.FileStore(broadcast_from_rank_zero(f"{folder}/store"), size)
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        first_host, port = broadcast_from_rank_zero(listener.getsockname()[:2])
        descriptor = listener.detach() if rank == 0 else None
    return torch.distributed.TCPStore(first_host, port, size, rank == 0, master_listen_fd=descriptor)


class OneInterfaceConfig(TorchConfig):
    backend_cls = _Backend
    train_func_context = staticmethod(_process_group)
