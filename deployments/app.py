"""The Serve application: `serve run --name skelter skelter.deployments.app:build large=...`."""

# No `from __future__ import annotations` here: Serve reads the builder's annotation to validate its arguments.

from typing import Any

import ray
from ray import serve

from skelter.deployments.coordinator import Coordinator
from skelter.deployments.replica import ModelReplica
from skelter.deployments.resources import calibrated_pair, engine_configs, local_gpus
from skelter.deployments.settings import Settings
from skelter.engine.config import EngineConfig
from skelter.routing.load import Size

NAME = "skelter"

_NODES_A_REQUEST = 16  # at most, that one unit of `max_requests` runs at once


def _options(settings: Settings) -> dict[str, Any]:
    return {
        # The coordinator bounds the load and the engine queues it. Serve's own queue has no limit, so must stay empty.
        "max_ongoing_requests": 1024 + _NODES_A_REQUEST * settings.max_requests,
        "max_constructor_retry_count": 1,  # a model that cannot load will not load the next time either
        "health_check_period_s": 2,
        "graceful_shutdown_wait_loop_s": 0.2,
        "graceful_shutdown_timeout_s": settings.drain,
        "logging_config": {"enable_access_log": False},
    }


def build(settings: Settings) -> serve.Application:
    large, small = engine_configs(settings, count_gpus(settings))
    ingress, options = serve.ingress()(Coordinator), _options(settings)
    coordinator = serve.deployment(ingress, name="coordinator", ray_actor_options={"num_cpus": 0}, **options)
    models = _model("large", large, options), _model("small", small, options) if small else None
    application: serve.Application = coordinator.bind(settings, calibrated_pair(large, small), *models)
    return application


def count_gpus(settings: Settings) -> int:
    if settings.gpus is None and ray.is_initialized():
        return int(ray.cluster_resources().get("GPU", 0))
    return local_gpus(settings)  # `serve run` calls the builder before it connects to the cluster


def _model(name: Size, config: EngineConfig, options: dict[str, Any]) -> serve.Application:
    # No CPUs are reserved: the models take turns on all of a node's cores, which is how three replicas fit on two.
    resources = {"num_cpus": 0, "num_gpus": config.gpus}
    return serve.deployment(ModelReplica, name=name, ray_actor_options=resources, **options).bind(config, name)
