"""Runs the application on a Ray of its own."""

import asyncio
import logging
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import ray
from huggingface_hub import snapshot_download
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from skelter.deployments.app import NAME, build, count_gpus
from skelter.deployments.cluster.exposure import is_exposed
from skelter.deployments.cluster.internals import controller
from skelter.deployments.cluster.local import local_ray
from skelter.deployments.resources import gpus_needed
from skelter.deployments.settings import Settings
from skelter.engine.config import MODEL_FILES, OTHER_FORMATS
from skelter.engine.gguf.source import is_gguf
from skelter.engine.loading.names import base_name
from skelter.engine.setup import Setup

_LAST_BYTES = 0.5  # seconds for the proxy to send the ends of the last answers
_FREE_MEMORY = "Free some, or try --small none or a smaller model."
_QUIET = {"log_level": "ERROR", "enable_access_log": False}

Builder = Callable[[Settings], serve.Application]


class LaunchError(Exception):
    """Says what is wrong, in words meant for the operator."""


class Service(NamedTuple):
    ray_address: str
    handle: DeploymentHandle[Any]
    logs: str  # the folder


def check_address(settings: Settings) -> None:
    try:
        if is_exposed(settings.host, settings):
            reach = f"Anyone who can reach {settings.host} could use it."
            raise LaunchError(f"{reach} Set --api-key, or --allow-unauthenticated.")
        family = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0][0]
        socket.create_server((settings.host, settings.port), family=family).close()
    except OSError as error:
        raise LaunchError(
            f"Cannot listen on {settings.host}:{settings.port} ({error}). Change --host or --port."
        ) from None


def download(model: str) -> None:
    """Done before Ray starts, where the progress bars can be seen."""
    if is_gguf(model):
        base_name(model)  # which downloads the file, and checks its header
        return
    if Path(model).is_dir():
        return
    try:
        snapshot_download(model, allow_patterns=MODEL_FILES, ignore_patterns=OTHER_FORMATS)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise LaunchError(f"Cannot load {model}: it is no folder, and the hub does not give it ({cause})") from None


def deploy(settings: Settings, report: Callable[[str], None], builder: Builder) -> None:
    """Deploy on the Ray that this process is connected to, and wait until every model has loaded."""
    if (needed := gpus_needed(settings, gpus := count_gpus(settings))) > gpus:
        cure = "Lower --large-shards or --large-replicas" + ("." if gpus else ", or use --parallel tensor.")
        raise LaunchError(f"The large model needs {needed:g} GPUs, and there are {gpus}. {cure}")
    application = serve.RunTarget(builder(settings), name=NAME)
    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno > logging.INFO)
    serve.start(http_options={"host": settings.host, "port": settings.port}, logging_config=_QUIET)
    serve.run_many([application], wait_for_ingress_deployment_creation=False, wait_for_applications_running=False)
    report("Loading the models; the first start also compiles the kernels")
    loading = {"large": settings.large, "small": settings.small}
    first_controller = _controller_process()
    while True:
        # When memory is short, Ray kills the controller first, and each new controller would try to load again.
        if _controller_process() != first_controller:
            raise LaunchError(f"Ray ran out of memory while it loaded the models. {_FREE_MEMORY}")
        status = serve.status().applications[NAME]
        for name, deployment in status.deployments.items():
            if deployment.status == "DEPLOY_FAILED":
                raise LaunchError(_cause(loading.get(name) or f"the {name}", deployment.message))
            if deployment.status == "HEALTHY" and name in loading:
                report(f"Loaded {loading.pop(name)}")
        if status.status == "DEPLOY_FAILED":
            raise LaunchError(status.message)
        if status.status == "RUNNING":
            break
        time.sleep(0.2)
    health = _wait_for_route(settings)
    for size in [size for size in ("large", "small") if size in health]:
        report(f"The {size} model has {Setup(**{each.name: health[size][each.name] for each in fields(Setup)})}")


def _controller_process() -> int:
    return int(ray.get(controller().get_pid.remote()))


def _cause(what: str, message: str) -> str:
    """Serve reports a replica's failure only as the text of a traceback, so this looks there for exceptions' names."""
    if causes := re.findall(r"(?:LoadError|Exposed): (.*)$", message, re.MULTILINE):
        return str(causes[-1])
    if re.search("ActorDiedError|OutOfMemoryError", message):
        return f"The process that was loading {what} was killed, most likely for lack of memory. {_FREE_MEMORY}"
    return message


def _wait_for_route(settings: Settings) -> Any:
    """Returns what `/health` says. The proxy learns of an application a moment after it is running."""
    url = f"{settings.local_url}/health"
    for _ in range(300):
        with suppress(httpx.TransportError):
            if (response := httpx.get(url, trust_env=False, timeout=30)).is_success:
                return response.json()
        time.sleep(0.1)
    raise LaunchError(f"The models have loaded, but {url} does not answer.")


async def _drain(handle: Any, seconds: float) -> None:
    with suppress(TimeoutError, RayError, RayServeException):  # a coordinator that is gone has nothing to finish
        await handle.broadcast("drain").results_async(timeout_s=seconds + 5)
        await asyncio.sleep(_LAST_BYTES)


@contextmanager
def launch(
    settings: Settings, report: Callable[[str], None] = lambda news: None, builder: Builder = build
) -> Iterator[Service]:
    with local_ray(logging_level=logging.ERROR, log_to_driver=False, num_gpus=settings.gpus) as (address, logs):
        report(f"Started Ray at {address}")
        deploy(settings, report, builder)
        handle = serve.get_app_handle(NAME)
        try:
            yield Service(address, handle, logs)
        finally:
            asyncio.run(_drain(handle, settings.drain))
