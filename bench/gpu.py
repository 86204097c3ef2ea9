"""One GPU against the time to read the weights: `python -m skelter.bench.gpu`.

It uses random weights at real shapes, and needs no Ray.
"""

import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch
import typer
from tokenizers import Tokenizer, models
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedModel, PreTrainedTokenizerFast

from skelter.bench.support.timing import seconds
from skelter.core.types import Request, SamplingParams, Speculation
from skelter.engine.batch import ScheduledChunk, pages_for
from skelter.engine.checkpoint import Checkpoint
from skelter.engine.config import EngineConfig, Kernels
from skelter.engine.engine import Engine
from skelter.engine.loading.loader import assemble

LLAMA_8B: dict[str, Any] = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 32768,
    "eos_token_id": None,
}
_PROMPT, _ANSWER = 512, 128
_random = np.random.default_rng(0)


def random_model() -> PreTrainedModel:
    with torch.device("cuda"):
        model: PreTrainedModel = AutoModelForCausalLM.from_config(LlamaConfig(**LLAMA_8B), dtype=torch.bfloat16)
    model.eval()
    return model


def tokens(count: int) -> list[int]:
    """Fresh ones each time, so that no prefix is reused."""
    drawn: list[int] = _random.integers(0, LLAMA_8B["vocab_size"], count).tolist()
    return drawn


def median_seconds(action: Callable[[], object], rounds: int) -> float:
    """The median, after one more round to warm up."""

    def to_its_end() -> None:
        action()
        torch.cuda.synchronize()

    to_its_end()
    return median(seconds(to_its_end) for _ in range(rounds))


def weight_read_time(model: PreTrainedModel) -> float:
    """Of as many bytes as a step must read: every weight but the embeddings."""
    count = model.num_parameters(exclude_embeddings=True)
    memory = torch.rand(count // 2, device="cuda")
    read = median_seconds(memory.sum, 20)
    typer.echo(f"reading {2 * count / 1e9:.1f} GB: {1000 * read:.2f} ms")
    return read


def generate_rate(model: Any) -> float:
    prompt = torch.tensor([tokens(_PROMPT)], device="cuda")
    options = {"attention_mask": torch.ones_like(prompt), "max_new_tokens": _ANSWER, "do_sample": False}
    rate = _ANSWER / median_seconds(partial(model.generate, prompt, **options), 1)
    typer.echo(f"transformers' generate: {rate:.1f} tokens/s")
    return rate


def step_costs(engine: Engine, read: float) -> None:
    """From a scheduled chunk to sampled tokens on the host. A step of more than one token verifies a draft."""
    for context in (_PROMPT, 8000):
        (sequence,) = engine.generate(Request(tokens(context), max_tokens=1))
        pages = [*sequence.page_table.pages, *range(engine.runner.cache.capacity)[-pages_for(256) :]]
        times = {}
        for width in (1, 16, 32, 64, 128, 256):
            chunk = ScheduledChunk(tokens(width), context, pages, width, range(-1, width - 2), temperature=0.7)
            times[width] = median_seconds(partial(engine.runner.forward, [chunk]), 20)
            ratios = f"{times[width] / read:.2f}x the read, {times[width] / times[1]:.2f}x one token"
            typer.echo(f"{width:3} tokens after {context}: {1000 * times[width]:6.2f} ms, {ratios}")


def answer_rates(engine: Engine, baseline: float) -> None:
    """Prompts included. Random weights say nothing of how many drafts a real model accepts, so lookup verifies one."""
    modes: list[Speculation] = ["off", "hidden"]
    cases: list[tuple[int, Speculation, float]] = [(1, "off", 0)]
    cases += [(clients, mode, 0.7) for clients in (1, 8, 64) for mode in modes]
    for clients, speculation, temperature in cases:

        def answer(count: int = clients, mode: Speculation = speculation, heat: float = temperature) -> None:
            sampling = SamplingParams(temperature=heat, top_p=0.9)
            engine.generate(*(Request(tokens(_PROMPT), sampling, _ANSWER, speculation=mode) for _ in range(count)))

        rate = clients * _ANSWER / median_seconds(answer, 1)
        case = f"{clients:2} at once, speculation {speculation}, temperature {temperature}"
        typer.echo(f"{case}: {rate:.1f} tokens/s, {rate / baseline:.2f}x generate's one")


def random_engine(model: PreTrainedModel, kernels: Kernels) -> Engine:
    words = Tokenizer(models.WordLevel({f"w{index}": index for index in range(LLAMA_8B["vocab_size"])}, "w0"))
    config, started = EngineConfig("random", gpus=1, kernels=kernels), time.perf_counter()
    engine = assemble(config, PreTrainedTokenizerFast(tokenizer_object=words), Checkpoint(model))
    typer.echo(f"ready in {time.perf_counter() - started:.0f} s")
    return engine


def main(portable: bool = False) -> None:
    typer.echo(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    model = random_model()
    read, baseline = weight_read_time(model), generate_rate(model)
    engine = random_engine(model, "torch" if portable else "triton")
    step_costs(engine, read)
    answer_rates(engine, baseline)


if __name__ == "__main__":
    typer.run(main)
