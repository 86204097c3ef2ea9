"""From settings to what each model replica loads and reserves."""

from dataclasses import replace

from skelter.deployments.settings import Settings, replica_range
from skelter.engine.config import EngineConfig
from skelter.engine.loading.names import base_name, default_draft
from skelter.routing.certificate import Calibration, Certificate
from skelter.spec import profile

_LARGE_SHARE = 0.75  # of a GPU that both models use


def share_gpus(settings: Settings, gpus: int) -> tuple[float, float]:
    """The GPUs of a large and of a small replica. Small ones run on the CPU if the large ones leave too few."""
    shards = settings.large_shards
    if not gpus and (shards == 1 or settings.parallel == "tensor"):
        return 0, 0
    (large, _), (small, _) = replica_range(settings.large_replicas), replica_range(settings.small_replicas)
    if settings.small and gpus == shards == large == small == 1:
        return _LARGE_SHARE, 1 - _LARGE_SHARE
    return shards, float(bool(settings.small) and gpus - large * shards >= small)


def gpus_needed(settings: Settings, gpus: int) -> float:
    """For the fewest large replicas."""
    return share_gpus(settings, gpus)[0] * replica_range(settings.large_replicas)[0]


def large_config(settings: Settings, gpus: float) -> EngineConfig:
    return EngineConfig(
        model=settings.large,
        draft=default_draft(settings.large) if settings.draft == "auto" else settings.draft,
        draft_optional=settings.draft == "auto",
        dtype=settings.dtype,
        weights=settings.weights,
        kernels=settings.kernels,
        gpus=gpus,
        threads=settings.threads,
        kv_gib=settings.kv_gib,
    )


def uncalibrated_configs(settings: Settings, gpus: int) -> tuple[EngineConfig, EngineConfig | None]:
    large_gpus, small_gpus = share_gpus(settings, gpus)
    large = large_config(settings, large_gpus)
    if not settings.small:
        return large, None
    return large, replace(large, model=settings.small, draft=None, draft_optional=True, weights="full", gpus=small_gpus)


def engine_configs(settings: Settings, gpus: int) -> tuple[EngineConfig, EngineConfig | None]:
    large, small = uncalibrated_configs(settings, gpus)
    large = replace(large, profile=profile.find(base_name(large.model), settings.profile))
    if settings.parallel == "tensor":
        large = replace(large, ranks=settings.large_shards, gpus=min(1, large.gpus))
    return large, small and replace(small, profile=profile.find(base_name(small.model)))


def calibration_of(large: EngineConfig, small: EngineConfig | None) -> Calibration:
    if not large.profile:
        return Calibration()
    fits = profile.fit_for(large.profile.certificates, base_name(small.model)) if small else None
    return Calibration(
        {kind: fit.is_as_good for kind, fit in large.profile.lists.items()},
        {kind: Certificate(**fit.model_dump()) for kind, fit in (fits or {}).items()},
    )


def local_gpus(settings: Settings) -> int:
    if settings.gpus is not None:
        return settings.gpus
    import torch

    return torch.cuda.device_count()
