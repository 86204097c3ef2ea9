"""The Serve application: `serve run --name skelter skelter.deployments.app:build large=...`."""

# No `from __future__ import annotations` here: Serve reads the builder's annotation to validate its arguments.

from typing import Any

import ray
from ray import serve

from skelter.deployments.cluster.pinning import Pinned
from skelter.deployments.coordinator import Coordinator
from skelter.deployments.http.uploads import SPARE_UPLOADS
from skelter.deployments.replicas.rank_group import bundles
from skelter.deployments.replicas.replica import ModelReplica
from skelter.deployments.resources import calibration_of, engine_configs, local_gpus
from skelter.deployments.settings import Settings, replica_range
from skelter.engine.config import EngineConfig
from skelter.routing.certificate import Calibration
from skelter.routing.load import Size

NAME = "skelter"

_NODES_PER_REQUEST = 16  # the most calls to a model that one admitted request has open at once
_SPARE_CALLS = 1024  # for health checks, refusals and a request that is larger than the limit
# A replica is added past this many requests to each, which is before a batch has no idle arithmetic left for drafts.
_REQUESTS_ON_CPU, _REQUESTS_ON_GPU = 8, 32


def build(settings: Settings) -> serve.Application:
    large, small = engine_configs(settings, count_gpus(settings))
    return assemble(
        settings,
        calibration_of(large, small),
        model_deployment(settings, "large", large).bind(large, "large"),
        model_deployment(settings, "small", small).bind(small, "small") if small else None,
    )


def assemble(
    settings: Settings, calibration: Calibration, large: serve.Application, small: serve.Application | None
) -> serve.Application:
    options = _options(settings) | _scaling(settings.coordinators, settings.max_requests / 2)
    # When a model is scaled down its requests are resumed elsewhere, but a coordinator's would be lost.
    if "autoscaling_config" in options:
        options["graceful_shutdown_timeout_s"] = max(settings.drain, settings.timeout)
    ingress = serve.ingress()(Coordinator)
    coordinator = serve.deployment(ingress, name="coordinator", ray_actor_options={"num_cpus": 0}, **options)
    application: serve.Application = coordinator.bind(settings, calibration, large, small)
    return application


def model_deployment(settings: Settings, name: Size, config: EngineConfig, body: type = ModelReplica) -> Any:
    replicas = settings.large_replicas if name == "large" else settings.small_replicas
    options = _options(settings) | _scaling(replicas, _REQUESTS_ON_GPU if config.gpus else _REQUESTS_ON_CPU)
    options["request_router_config"] = {"request_router_class": Pinned}
    if config.ranks > 1:
        options |= {"placement_group_bundles": bundles(config), "placement_group_strategy": "STRICT_PACK"}
    # No CPUs are reserved: the models take turns on all of a node's cores, which is how three replicas fit on two.
    return serve.deployment(body, name=name, ray_actor_options={"num_cpus": 0, "num_gpus": config.gpus}, **options)


def count_gpus(settings: Settings) -> int:
    if settings.gpus is None and ray.is_initialized():
        return int(ray.cluster_resources().get("GPU", 0))
    return local_gpus(settings)  # `serve run` calls the builder before it connects to the cluster


def _options(settings: Settings) -> dict[str, Any]:
    admitted = settings.max_requests * replica_range(settings.coordinators)[1]
    return {
        # Coordinators bound the load and the engine queues it. Serve's own queue has no limit, so must stay empty.
        "max_ongoing_requests": _SPARE_CALLS + SPARE_UPLOADS + _NODES_PER_REQUEST * admitted,
        "max_constructor_retry_count": 1,  # a model that cannot load will not load the next time either
        "health_check_period_s": 2,
        "graceful_shutdown_wait_loop_s": 0.2,
        "graceful_shutdown_timeout_s": settings.drain,
        "logging_config": {"enable_access_log": False},
    }


def _scaling(replicas: str, target: float) -> dict[str, Any]:
    fewest, most = replica_range(replicas)
    if fewest == most:
        return {"num_replicas": fewest}
    return {"autoscaling_config": {"min_replicas": fewest, "max_replicas": most, "target_ongoing_requests": target}}
