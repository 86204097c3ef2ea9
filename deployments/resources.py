"""From settings to what each model replica loads and reserves."""

from dataclasses import replace

from skelter.deployments.settings import Settings
from skelter.engine.config import EngineConfig
from skelter.routing.difficulty import Pair
from skelter.spec import profile

_LARGE_SHARE = 0.75  # of a GPU that both models use


def share_gpus(gpus: int, shards: int, has_small: bool) -> tuple[float, float]:
    """The GPUs of the large and of the small model. The small one runs on the CPU if the shards take them all."""
    if shards > 1:
        return shards, float(has_small and gpus > shards)
    if gpus == 1 and has_small:
        return _LARGE_SHARE, 1 - _LARGE_SHARE
    return min(gpus, 1), float(has_small and gpus > 1)


def large_config(settings: Settings, gpus: float) -> EngineConfig:
    return EngineConfig(
        model=settings.large,
        draft=settings.draft,
        draft_optional="draft" not in settings.model_fields_set,
        dtype=settings.dtype,
        kernels=settings.kernels,
        gpus=gpus,
        threads=settings.threads,
        kv_gib=settings.kv_gib,
    )


def uncalibrated_configs(settings: Settings, gpus: int) -> tuple[EngineConfig, EngineConfig | None]:
    large_gpus, small_gpus = share_gpus(gpus, settings.large_shards, settings.small is not None)
    large = large_config(settings, large_gpus)
    return large, replace(large, model=settings.small, draft=None, gpus=small_gpus) if settings.small else None


def engine_configs(settings: Settings, gpus: int) -> tuple[EngineConfig, EngineConfig | None]:
    large, small = uncalibrated_configs(settings, gpus)
    large = replace(large, profile=profile.find(large.model, settings.profile))
    return large, small and replace(small, profile=profile.find(small.model))


def calibrated_pair(large: EngineConfig, small: EngineConfig | None) -> Pair:
    fit = large.profile.pairs.get(profile.short_name(small.model)) if large.profile and small else None
    return Pair(**fit.model_dump()) if fit else Pair()


def local_gpus(settings: Settings) -> int:
    if settings.gpus is not None:
        return settings.gpus
    import torch

    return torch.cuda.device_count()
