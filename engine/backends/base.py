"""What the engine needs from the code that runs a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from transformers import PreTrainedModel

from skelter.core.arrays import Floats, Ints
from skelter.engine.batch import Batch
from skelter.engine.sampling.sampler import Logits


@dataclass(frozen=True, slots=True)
class ModelDims:
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    hidden: int
    vocabulary: int
    context: int
    parameters: int
    head_shards: int = 1  # the ranks that share the heads, each with a consecutive run

    @classmethod
    def of(cls, model: PreTrainedModel) -> "ModelDims":
        config = model.config.get_text_config()
        heads = config.num_attention_heads
        split = any(name.endswith(".k_proj") and style == "colwise" for name, style in model.tp_plan.items())
        return cls(
            layers=config.num_hidden_layers,
            heads=heads,
            kv_heads=getattr(config, "num_key_value_heads", None) or heads,
            head_size=getattr(config, "head_dim", None) or config.hidden_size // heads,
            hidden=config.hidden_size,
            vocabulary=config.vocab_size,
            context=_context(config),
            parameters=model.num_parameters(),
            head_shards=(model.tp_size or 1) if split else 1,
        )

    @property
    def local(self) -> "ModelDims":
        """The dimensions of one rank's shard."""
        shards = self.head_shards
        return replace(self, heads=self.heads // shards, kv_heads=self.kv_heads // shards, head_shards=1)


def _context(config: Any) -> int:
    """Past its original length, long RoPE rescales the whole batch, so requests would change each other's answers."""
    rope = getattr(config, "rope_parameters", None) or {}
    kinds = [rope, *(value for value in rope.values() if isinstance(value, dict))]
    original = [each["original_max_position_embeddings"] for each in kinds if each.get("rope_type") == "longrope"]
    return int(min([config.max_position_embeddings, *original]))


def sliding_window(config: Any, layer: int) -> int | None:
    kinds = getattr(config, "layer_types", None)
    slides = kinds[layer] == "sliding_attention" if kinds else hasattr(type(config), "sliding_window")
    return config.sliding_window if slides else None


class Output(NamedTuple):
    logits: Floats  # [output rows, vocabulary]
    states: Floats  # [state layers, rows, hidden]


class Backend(Protocol):
    """A model's weights and the memory of its KV cache. Which page holds what is decided by `KVCache`.

    A backend also keeps one layer's hidden state for each slot, scaled to length 1. PLD+ and the probes use it, and it
    is copied with the keys and values, so that a cached prefix can be ranked.
    """

    @property
    def timed_batch_sizes(self) -> Sequence[int]:
        """The steps to time at start-up, in tokens: those that show the shape of this backend's cost curve."""

    def step(self, batch: Batch) -> Sequence[Logits]:
        """Store every token's keys, values and state. Returns the output rows' logits, valid until the next step."""

    def forward(self, batch: Batch, state_layers: Sequence[int]) -> Output:
        """As `step`, but return full logits and the inputs of `state_layers` (in rising order), and keep no state."""

    def states(self, slots: Ints) -> Floats:
        """[slots, hidden]"""

    def cosines(self, row: int) -> Floats | None:
        """Between a row of the last step and each position up to its own. None unless the step computed them."""

    def attention(self, row: int, pages: Ints, length: int, heads: Ints) -> Floats:
        """[heads, length] the attention weights of a row of the last step, for each (layer, head) in `heads`."""

    def copy(self, source: int, target: int, count: int) -> None:
        """Copy consecutive slots. Neither run crosses the end of a page."""

    def release(self, page: int) -> None:
        """Give an unused page's memory back, where that is possible."""
