"""Starts a Ray that stays on this machine, or joins the user's own."""

import logging
import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import ray
import torch
from ray._private import ray_constants
from ray._raylet import (  # type: ignore[attr-defined]
    AuthenticationMode,
    AuthenticationTokenLoader,
    get_authentication_mode,
)

from revive.errors import ReviveError
from revive.training import choose_device

_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
_OBJECT_STORE_BYTES = 2**28  # larger objects go to disk
_LONGEST_TEMP_PATH = 20  # a Unix socket's path has about 100 bytes, and Ray needs 64 of them
_ADDRESS_SECONDS = 10
_ANSWER_SECONDS = 300  # a node's first import of torch may be slow


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Joins the cluster at the address. Without one, starts an embedded Ray that stops when the block ends."""
    if ray.is_initialized():
        if address != "auto":
            raise ReviveError("This program has started Ray already. Give address='auto' to use it, or shut it down.")
        yield
    else:
        with _embedded() if address is None else _joined(address):
            yield


def worker_count(count: int | None) -> int:
    if count is not None and count < 1:
        raise ReviveError(f"--workers must be at least 1, not {count}. Leave it out to train without Ray.")
    return count or 1


def check_room(count: int, device: str) -> bool:
    """Refuses more workers than fit, for which Ray would wait for ever. Returns whether they get GPUs."""
    if device not in ("cpu", "cuda"):
        choose_device(device)  # refuses an unknown name
    cpus, gpus = (int(ray.cluster_resources().get(kind, 0)) for kind in ("CPU", "GPU"))
    has_cuda = device != "cpu" and gpus > 0 and _gpus_are_usable(required=device == "cuda")
    use_gpu = has_cuda or device == "cuda"
    if count > (min(cpus, gpus) if use_gpu else cpus):
        needs, advice = ("a CPU and a GPU", ", use --device cpu") if use_gpu else ("a CPU", "")
        raise ReviveError(
            f"Each of the {count} worker(s) needs {needs}, but Ray has {cpus} CPU(s) and {gpus} GPU(s). "
            f"Lower --workers{advice} or give the --address of a larger cluster."
        )
    return use_gpu


def _gpus_are_usable(required: bool) -> bool:
    """Ray also counts Apple's GPUs, and cards under a torch without CUDA. A worker may get any that it counts."""
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
    answers = _torch_finds_cuda([node["NodeID"] for node in nodes])
    lacking = [node["NodeManagerHostname"] for node, found in zip(nodes, answers, strict=True) if not found]
    if lacking and (required or any(answers)):
        raise ReviveError(
            f"Ray counts a GPU on {', '.join(sorted(set(lacking)))}, but torch finds no CUDA there. "
            "Use --device cpu, or install torch with CUDA. On a cluster, `ray start --num-gpus 0` hides a node's GPUs."
        )
    return any(answers)


def _torch_finds_cuda(node_ids: list[str]) -> list[bool]:
    """Asks the nodes themselves, since the driver may have no GPU, or another build of torch."""
    # A process that has looked for GPUs ignores a later CUDA_VISIBLE_DEVICES, so Ray must not reuse it.
    ask = ray.remote(num_cpus=0, max_calls=1)(lambda: torch.cuda.is_available())
    answers = [ask.options(label_selector={"ray.io/node-id": node_id}).remote() for node_id in node_ids]
    try:
        return ray.get(answers, timeout=_ANSWER_SECONDS)
    except ray.exceptions.RayError as error:
        raise ReviveError(
            f"A node could not say if torch finds CUDA: {error}\nFix that, or use --device cpu."
        ) from None


@contextmanager
def confined() -> Iterator[None]:
    """A Ray that starts inside this listens on loopback only, wants a token of its own, and sends nothing out."""
    loopback = _loopback_adapter()
    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this makes loopback the node's address
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }
    # This process read two of those when it imported Ray, and keeps the first token that it saw.
    constants = patch.multiple(ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False)
    with patch.dict(os.environ, variables), constants:
        for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_DASHBOARD_AGGREGATOR_AGENT_EVENTS_EXPORT_ADDR"):
            os.environ.pop(name, None)
        AuthenticationTokenLoader.instance().reset_cache()
        if get_authentication_mode() != AuthenticationMode.TOKEN:
            raise ReviveError("Ray was loaded with its token switched off. Unset RAY_AUTH_MODE, or give an --address.")
        try:
            yield
        finally:
            AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def dead_proxy(closed: socket.socket) -> Iterator[None]:
    """Blocks Ray's probe for cloud metadata, which has no switch, by naming a closed local port as the proxy."""
    closed.bind(("127.0.0.1", 0))
    variables = {"http_proxy": f"http://127.0.0.1:{closed.getsockname()[1]}", "no_proxy": "127.0.0.1,localhost,::1"}
    variables["https_proxy"] = variables["http_proxy"]
    with patch.dict(os.environ, variables | {name.upper(): value for name, value in variables.items()}):
        yield


def unused_port() -> int:
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        return int(spare.getsockname()[1])


def _loopback_adapter() -> str:
    """As gloo knows it. On Windows that is the name that people see, which `socket.if_nameindex` does not give."""
    import psutil  # Ray bundles it

    adapters = psutil.net_if_addrs().items()
    return str(next(name for name, addresses in adapters if any(each.address == "127.0.0.1" for each in addresses)))


def _temp_folder() -> str:
    """On Windows, Ray uses no Unix sockets, so any length will do."""
    usual = tempfile.gettempdir()
    return usual if sys.platform == "win32" or len(usual) <= _LONGEST_TEMP_PATH else "/tmp"


@contextmanager
def _embedded() -> Iterator[None]:
    scratch = tempfile.TemporaryDirectory(prefix="ray-", dir=_temp_folder(), ignore_cleanup_errors=True)
    with confined(), scratch as folder, socket.socket() as closed:
        try:
            with dead_proxy(closed):  # Ray's processes inherit the proxy; this one drops it again
                ray.init(
                    address="local",  # or Ray would join any instance that it finds
                    include_dashboard=False,
                    dashboard_port=unused_port(),  # Ray Train calls there even so, with the token
                    resources={"TPU": 0},  # looking for TPUs asks a metadata server
                    object_store_memory=_OBJECT_STORE_BYTES,
                    _temp_dir=folder,
                    **_QUIET,
                )
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


@contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        _probe(address)
        ray.init(address=address, **_QUIET)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        ray.shutdown()
        raise ReviveError(
            f"Could not join Ray at {address}: {error}\nOn a node of the cluster, give --address auto, or the "
            "HOST:PORT that `ray start --head` printed."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


def _probe(address: str) -> None:
    """Fails quickly on a wrong address, which Ray itself would retry for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535 or "://" in host:
        raise ValueError("that is not of the form HOST:PORT.")
    socket.create_connection((host.strip("[]"), int(port)), _ADDRESS_SECONDS).close()
