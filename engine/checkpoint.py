"""A model as it has been read from disk, before a backend takes it over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from gguf import GGMLQuantizationType
from transformers import PreTrainedModel

from skelter.engine.stored import StoredTensor

_TYPES = {torch.bfloat16: GGMLQuantizationType.BF16, torch.float32: GGMLQuantizationType.F32}


@dataclass(frozen=True, slots=True)
class Checkpoint:
    model: PreTrainedModel  # on the meta device, if the weights are only in `tensors`
    tensors: Mapping[str, StoredTensor] = field(default_factory=dict)  # for the fused kernels, by parameter name
    file_types: Sequence[GGMLQuantizationType] = ()  # of a GGUF file's matrices, the one with the most bytes first
    nbytes: int = 0  # that the weights take once a backend has them, if that is not the size of `model`

    @property
    def memory(self) -> int:
        return self.nbytes or int(self.model.get_memory_footprint())

    @classmethod
    def with_tensors(cls, model: PreTrainedModel) -> "Checkpoint":
        """Views of the weights of a model on the CPU."""
        parameters = {f"model.{name}": each for name, each in model.get_decoder().named_parameters()}
        head = model.get_output_embeddings().weight
        if head is not model.get_input_embeddings().weight:
            parameters["lm_head.weight"] = head
        stored = {
            name: StoredTensor(_TYPES[each.dtype], each.detach().contiguous().view(torch.uint8).numpy())
            for name, each in parameters.items()
        }
        return cls(model, stored)
