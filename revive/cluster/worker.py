"""What each of Ray Train's workers runs."""

import sys
from dataclasses import dataclass
from typing import Any

import ray
import ray.train.torch
import torch
import torch.distributed as dist
from loguru import logger
from ray.train.backend import Backend
from ray.util.queue import Queue
from torch import Tensor

from revive import __version__
from revive.cluster.packed_job import missing_files_explained
from revive.cluster.remote_recorder import RemoteRecorder
from revive.errors import ReviveError
from revive.training import ProcessGroup


@dataclass(frozen=True)
class WorkerConfig:
    factory: "ray.ObjectRef[Any]"
    """A `LearnerFactory`, stored once for all workers."""
    resumed: "ray.ObjectRef[Any]"
    messages: Queue
    use_gpu: bool
    rendezvous_file: str | None
    """Where workers on one machine find each other. If None, Ray Train has set up the process group."""
    version: str


class _NoProcessGroup(Backend):
    share_cuda_visible_devices = True


class FileRendezvous(ray.train.torch.TorchConfig):
    """Leaves the process group to the workers. Ray Train's own would listen on every interface, with no token."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoProcessGroup


def backend(use_gpu: bool) -> str:
    """Windows has no NCCL, and gloo averages tensors on GPUs too."""
    return "nccl" if use_gpu and sys.platform != "win32" else "gloo"


def run_worker(loop_config: dict[str, WorkerConfig]) -> None:
    config, context = loop_config["worker"], ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    device = ray.train.torch.get_device() if config.use_gpu else torch.device("cpu")
    if config.rendezvous_file and size > 1:
        store = dist.FileStore(config.rendezvous_file, size)
        dist.init_process_group(backend(config.use_gpu), store=store, rank=rank, world_size=size)
    process_group = ProcessGroup(rank, size, average if size > 1 else None)
    recorder = RemoteRecorder(
        config.messages.put, rank == 0, lambda: process_group.averaged(torch.zeros(1, device=device)).tolist()
    )
    logger.add(lambda line: recorder.warn(line.record["message"]), level="WARNING", filter="revive")
    try:
        if config.version != __version__:
            raise ReviveError(f"A node has revive {__version__}, not {config.version}. Install the same on all.")
        with missing_files_explained():
            ray.get(config.factory)(device, process_group).learn(recorder, ray.get(config.resumed))
    except ReviveError as error:
        recorder.fail(error)
        raise
    recorder.flush()


def average(tensor: Tensor) -> None:
    dist.all_reduce(tensor)
    tensor.div_(dist.get_world_size())
