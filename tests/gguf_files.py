"""Writes GGUF files for tests, laid out as llama.cpp's converter lays them out."""

import json
import math
from pathlib import Path

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from gguf import TokenType
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

ARCHITECTURES = {"mistral": "llama", "mixtral": "llama", "qwen3_moe": "qwen3moe", "gemma3_text": "gemma3"}
KEYS = {
    "num_hidden_layers": "block_count",
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "num_local_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "attention_multiplier": "attention.scale",
    "embedding_multiplier": "embedding_scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
}


def random_blocks(type, shape, seed=0, deviation=0.05):
    """The bytes of a tensor of this shape, as `StoredTensor.data`. Its values are finite and about `deviation`."""
    type, random = _as_type(type), np.random.default_rng(seed)
    if type in (Type.F32, Type.F16, Type.BF16):
        return gguf.quantize(random.normal(0, deviation, shape).astype(np.float32), type).view(np.uint8)
    values, size = gguf.GGML_QUANT_SIZES[type]
    byte_shape = gguf.quant_shape_to_byte_shape(shape, type)
    count = math.prod(shape) // values
    # Each type keeps its scales somewhere else, so draw whole blocks and keep those of a fitting size.
    kept = np.empty((0, size), np.uint8)
    for _ in range(1000):
        blocks = random.integers(0, 256, (4096, size), np.uint8)
        with np.errstate(all="ignore"):
            sizes = np.sqrt(np.square(gguf.dequantize(blocks, type)).mean(axis=1))
        kept = np.concatenate([kept, blocks[(sizes > deviation / 2) & (sizes < deviation * 2)]])
        if len(kept) >= min(count, 512):
            chosen = np.arange(count) if len(kept) >= count else random.integers(0, len(kept), count)
            return kept[chosen].reshape(byte_shape)
    raise ValueError(f"{type.name} has too few blocks of about {deviation}")


def write_gguf(source, path, types="F32", metadata=None, tensors=None, tensors_per_part=0):
    """Converts a model's folder or hub id, and returns the path of the file or of its first part.

    `types` is the matrices' type, or a function from a matrix's name in the file to its type. One that `gguf` cannot
    encode gets random blocks, and a matrix that its blocks do not divide is F16. `metadata` and `tensors` override
    what would be written, and None among them leaves an entry out.
    """
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    architecture = ARCHITECTURES.get(model.config.model_type, model.config.model_type)
    keys, factors = _describe(model.config)
    entries = {"general.architecture": architecture, "general.name": Path(source).name.replace("-", " ")}
    entries |= {f"{architecture}.{key}": value for key, value in keys.items()}
    entries |= vocabulary_keys(source, model.config.vocab_size)
    stored = {}
    for seed, (name, values) in enumerate((factors | dict(_tensors(model, architecture))).items()):
        is_matrix = values.ndim > 1 and "gate_inp" not in name
        kind = _as_type(types(name) if callable(types) else types) if is_matrix else Type.F32
        stored[name] = _encode(values, kind, seed)
    return write_raw(path, entries | (metadata or {}), stored | (tensors or {}), tensors_per_part)


def write_raw(path, metadata, tensors=None, tensors_per_part=0):
    """A tensor is a float array, or a type and its bytes."""
    architecture = metadata.get("general.architecture", "llama")
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=tensors_per_part)
    for key, value in metadata.items():
        if value is not None and key != "general.architecture":
            kind = gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if kind.name == "INT32" else kind)
    for name, tensor in (tensors or {}).items():
        if tensor is not None:
            kind, data = tensor if isinstance(tensor, tuple) else (None, tensor)
            writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return str(writer.format_shard_names(Path(path))[0])


def vocabulary_keys(source, size):
    tokenizer = AutoTokenizer.from_pretrained(source)
    texts = {token: text for text, token in tokenizer.get_vocab().items()}
    types = dict.fromkeys(texts, TokenType.NORMAL)
    for token, added in tokenizer.added_tokens_decoder.items():
        types[token] = TokenType.CONTROL if added.special else TokenType.USER_DEFINED
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"].get("merges")
    if not merges:
        # GGUF has no vocabulary of whole words. As tokens that are found first, they leave only blanks, which no
        # token spells and so are dropped.
        types, merges = dict.fromkeys(texts, TokenType.USER_DEFINED), [ByteLevel.alphabet()[:2]]
    keys = {
        "model": "gpt2",
        "pre": "smollm",
        "tokens": [texts.get(token, f"[PAD{token}]") for token in range(size)],
        "token_type": [int(types.get(token, TokenType.UNUSED)) for token in range(size)],
        "merges": [" ".join(pair) for pair in merges],
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    }
    template = {"tokenizer.chat_template": tokenizer.chat_template}
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()} | template


def _as_type(type):
    return Type[type] if isinstance(type, str) else type


def _encode(values, type, seed):
    if values.shape[-1] % gguf.GGML_QUANT_SIZES[type][0]:
        type = Type.F16
    try:
        return type, gguf.quantize(np.ascontiguousarray(values), type).view(np.uint8)
    except NotImplementedError:
        return type, random_blocks(type, values.shape, seed, float(values.std()))


def _describe(config):
    """Its keys, and its tensors of RoPE factors."""
    keys = {key: getattr(config, name, None) for name, key in KEYS.items()}
    if config.model_type in ("phi3", "gemma2", "gemma3_text"):
        keys["attention.sliding_window"] = config.sliding_window or 0
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    head_dim = keys["attention.key_length"] or config.hidden_size // config.num_attention_heads
    rotated = int(head_dim * rope.get("partial_rotary_factor", 1))
    keys |= {"rope.freq_base": float(rope["rope_theta"]), "rope.dimension_count": rotated}
    factors = {}
    if rope["rope_type"] in ("linear", "yarn"):
        keys |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": float(rope["factor"])}
    if rope["rope_type"] in ("yarn", "longrope"):
        keys["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]
    if rope["rope_type"] == "longrope":
        keys["rope.scaling.attn_factor"] = ROPE_INIT_FUNCTIONS["longrope"](config)[1]
        factors = {f"rope_factors_{each}.weight": np.float32(rope[f"{each}_factor"]) for each in ("long", "short")}
    if rope["rope_type"] == "llama3":
        plain = 1 / rope["rope_theta"] ** (torch.arange(0, rotated, 2) / rotated)
        factors = {"rope_freqs.weight": (plain / ROPE_INIT_FUNCTIONS["llama3"](config)[0]).numpy()}
    return keys, factors


def _tensors(model, architecture):
    """Named by the `gguf` package's own table."""
    config = model.config
    (number,) = [number for number, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture]
    names = gguf.get_tensor_name_map(number, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        values = parameter.detach().numpy()
        if architecture in ("llama", "smollm3", "granite") and (".q_proj" in name or ".k_proj" in name):
            heads = config.num_attention_heads if ".q_proj" in name else config.num_key_value_heads
            first, second = np.split(values.reshape(heads, len(values) // heads, -1), 2, axis=1)
            values = np.stack([first, second], axis=2).reshape(values.shape)
        if architecture.startswith("gemma") and name.endswith("norm.weight"):
            values = values + 1
        if ".experts." in name:
            parts = name.rpartition(".")[2].split("_")[:-1]
            for part, stack in zip(parts, np.split(values, len(parts), axis=1), strict=True):
                yield f"blk.{name.split('.')[2]}.ffn_{part}_exps.weight", stack
        else:
            yield names.get_name(name, try_suffixes=(".weight", ".bias")), values
