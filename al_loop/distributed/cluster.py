"""Connects to a Ray cluster, or starts a local one that is bound to loopback."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import ray

from al_loop.exceptions import ConfigurationError, WorkerError

LOCAL_ADDRESS = "local"
MAX_RETRIES = 3
"""The maximum number of times that work is retried after its worker dies."""
MAX_WORKER_CPUS = 4
"""Each worker loads an encoder, so one worker per core would exhaust a large machine's memory."""

_LOGGING_OPTIONS: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def connect_cluster(address: str) -> Iterator[None]:
    """Connect to a cluster for the block. An existing connection is reused and left open.

    Args:
        address: "local" to start a cluster for the block, "auto", or a cluster's HOST:PORT.
    """
    if ray.is_initialized():
        yield
        return
    if "://" in address:
        raise ConfigurationError(
            f"`ray` must be local, auto or HOST:PORT, got {address!r}. Run al-loop on a node."
        )
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        if address == LOCAL_ADDRESS:
            stack.enter_context(start_local_cluster())
        else:
            try:
                ray.init(address, **_LOGGING_OPTIONS)
            except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
                cause = str(error).partition("\n")[0].rstrip(".")
                raise WorkerError(
                    f'No Ray cluster is at {address} ({cause}). Start one, or pass `ray="local"`.'
                ) from None
        yield


@contextmanager
def start_local_cluster(**resources: Any) -> Iterator[None]:
    """Start a cluster for the block that listens only on loopback and contacts no other host."""
    environment = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # At Ray's 15, other busy processes starve the workers.
        "RAY_BACKEND_LOG_LEVEL": os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal"),
        # Despite its name, this is what keeps Ray to loopback on Linux too. Without it, Ray finds
        # its address by opening a socket towards a public DNS server.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    # Ray 2.61 has no public equivalent of either patch of `ray._private`.
    with (
        patch.dict(os.environ, environment),
        # Ray reads the variable above on import, which may already have happened. Passing a
        # loopback `_node_ip_address` does not help: Ray replaces it with the external address.
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", new=False),
        # With `include_dashboard=False` and usage reports off, Ray still starts the API server
        # with its usage module, which queries the metadata services of Azure, Google and AWS.
        # No option disables that process, and al-loop does not need it.
        patch("ray._private.node.Node.start_api_server"),
    ):
        try:
            # TPU detection would query Google's metadata service.
            ray.init(
                LOCAL_ADDRESS,
                include_dashboard=False,
                resources={"TPU": 0},
                **_LOGGING_OPTIONS | resources,
            )
            yield
        finally:
            ray.shutdown()


def count_nodes() -> int:
    return sum(node["Alive"] for node in ray.nodes())


def get_worker_resources(device: str | None) -> tuple[int, dict[str, Any]]:
    """Return the number of workers that fit on the cluster, and the Ray resources of each."""
    if device is not None and ":" in device:
        raise ConfigurationError(
            f"Ray assigns each worker's GPU, but `device` is {device!r}. "
            'Pass `device="cuda"`, or omit it.'
        )
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpu_count = int(sum(node.get("GPU", 0) for node in nodes))
    if gpu_count and device != "cpu":
        return gpu_count, {"num_gpus": 1, "num_cpus": 1}
    cpu_counts = [int(node.get("CPU", 0)) for node in nodes]
    worker_cpus = max(1, min(MAX_WORKER_CPUS, max(cpu_counts) // 2))
    return max(1, sum(count // worker_cpus for count in cpu_counts)), {"num_cpus": worker_cpus}
