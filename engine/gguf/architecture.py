"""A file's metadata as transformers' configs."""

from typing import Any

from transformers import AutoConfig, GenerationConfig, PreTrainedConfig

from skelter.core.validation import one_line
from skelter.engine.gguf.errors import GgufError
from skelter.engine.gguf.families import Family, Setting, family_of
from skelter.engine.gguf.file import GgufFile
from skelter.engine.gguf.rope import read_rope
from skelter.engine.gguf.vocabulary import Vocabulary

_SIZES = {
    "num_hidden_layers": Setting("block_count", int, required=True),
    "hidden_size": Setting("embedding_length", int, required=True),
    "intermediate_size": Setting("feed_forward_length", int, required=True),
    "num_attention_heads": Setting("attention.head_count", int, required=True),
    "max_position_embeddings": Setting("context_length", int, required=True),
    "rms_norm_eps": Setting("attention.layer_norm_rms_epsilon", float, required=True),
}
_SAMPLING: dict[str, tuple[str, type]] = {
    "temperature": ("general.sampling.temp", float),
    "top_k": ("general.sampling.top_k", int),
    "top_p": ("general.sampling.top_p", float),
    "min_p": ("general.sampling.min_p", float),
    "repetition_penalty": ("general.sampling.penalty_repeat", float),
}


def read_config(file: GgufFile) -> PreTrainedConfig:
    family = family_of(file)
    if not file.get("{arch}.attention.causal", bool, True):
        raise GgufError("its attention is not causal, so it cannot generate text")
    if family.model_type == "granite" and not file.get("{arch}.rope.scaling.finetuned", bool, True):
        raise GgufError("it is a Granite without RoPE, which is not implemented")
    fields = {name: _read(file, setting) for name, setting in {**_SIZES, **family.settings}.items()}
    layers = fields["num_hidden_layers"]
    if layers > len(file.tensors):
        raise GgufError(f"it has {len(file.tensors)} tensors, too few for its {layers} layers")
    if pattern := fields.get("no_rope_layers"):
        fields["no_rope_layers"] = [*map(int, _for_each_layer(pattern, layers))]
    fields |= _heads(file, family, fields)
    fields["rope_parameters"] = _rope(file, family, fields)
    if family.full_attention_every:
        fields["layer_types"] = _layer_types(file, family, fields)
        fields["sliding_window"] = fields["sliding_window"] or fields["max_position_embeddings"]
    for switch, modules in family.biases.items():
        fields[switch] = f"blk.0.{family.modules[modules[0]]}.bias" in file.tensors

    vocabulary = Vocabulary(file)
    fields |= {"vocab_size": len(vocabulary.tokens), "tie_word_embeddings": "output.weight" not in file.tensors}
    fields |= {"bos_token_id": vocabulary.bos, "eos_token_id": vocabulary.eos, "pad_token_id": None}
    try:
        config: PreTrainedConfig = AutoConfig.for_model(family.model_type, **fields, **family.constants)
    except Exception as error:  # its validators' errors have no common base
        raise GgufError(f"transformers refuses its metadata: {one_line(error)}") from error
    return config


def read_generation_config(file: GgufFile) -> GenerationConfig:
    vocabulary = Vocabulary(file)
    sampling: dict[str, Any] = {name: file.get(key, kind) for name, (key, kind) in _SAMPLING.items() if file.has(key)}
    if sampling:
        sampling["do_sample"] = True
    return GenerationConfig(bos_token_id=vocabulary.bos, eos_token_id=vocabulary.end_tokens or None, **sampling)


def _read(file: GgufFile, setting: Setting) -> Any:
    key = f"{{arch}}.{setting.key}"
    value: Any = file.get(key, setting.kind) if setting.required or file.has(key) else None
    if not value and not setting.required:
        return setting.default
    if setting.kind is not list and not value > 0:
        raise GgufError(f"its {setting.key} is {value}")
    return value


def _heads(file: GgufFile, family: Family, fields: dict[str, Any]) -> dict[str, int]:
    heads = fields["num_attention_heads"]
    even_share = fields["hidden_size"] // heads
    kv_heads = _read(file, Setting("attention.head_count_kv", int, heads))
    head_dim = _read(file, Setting("attention.key_length", int, even_share))
    if heads % kv_heads:
        raise GgufError(f"its {heads} heads cannot share {kv_heads} key-value heads")
    if fields.get("num_experts_per_tok", 0) > fields.get("num_local_experts", 0):
        raise GgufError("it uses more experts than it has")
    found = {"num_key_value_heads": kv_heads, "head_dim": head_dim}
    if family.layers_at_27b:
        found["query_pre_attn_scalar"] = even_share if fields["num_hidden_layers"] == family.layers_at_27b else head_dim
    return found


def _rope(file: GgufFile, family: Family, fields: dict[str, Any]) -> dict[str, Any]:
    head_dim = fields["head_dim"]
    rotated = _read(file, Setting("rope.dimension_count", int, head_dim))
    if rotated % 2 or not 2 < rotated <= head_dim or (rotated < head_dim and not family.partial_rotary):
        raise GgufError(f"it rotates {rotated} of a head's {head_dim} dimensions, which {family.model_type} cannot")
    rope = read_rope(file, rotated, fields["max_position_embeddings"])
    if family.partial_rotary:
        # transformers multiplies and rounds down, which must not lose a dimension.
        share = rotated / head_dim
        rope["partial_rotary_factor"] = share if int(share * head_dim) == rotated else (rotated + 0.5) / head_dim
    if family.local_rope_theta:
        theta = _read(file, Setting("rope.freq_base_swa", float, family.local_rope_theta))
        return {"full_attention": rope, "sliding_attention": {"rope_type": "default", "rope_theta": theta}}
    return rope


def _layer_types(file: GgufFile, family: Family, fields: dict[str, Any]) -> list[str]:
    """A file may give a period, or say of each layer whether it slides."""
    key, layers = "{arch}.attention.sliding_window_pattern", fields["num_hidden_layers"]
    pattern = file.metadata.get(file.spell(key))
    if not isinstance(pattern, list):
        period = file.get(key, int, family.full_attention_every)
        pattern = [not period or (layer + 1) % period for layer in range(layers)]
    slides = [each and fields["sliding_window"] for each in _for_each_layer(pattern, layers)]
    return ["sliding_attention" if each else "full_attention" for each in slides]


def _for_each_layer(flags: list[Any], layers: int) -> list[bool]:
    if len(flags) != layers:
        raise GgufError(f"its metadata describes {len(flags)} layers of {layers}")
    return [*map(bool, flags)]
