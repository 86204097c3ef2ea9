"""The large model's KL divergence from reference logits: `python -m skelter.bench.divergence BASE`.

BASE is what `llama-perplexity --kl-divergence-base BASE` wrote for the unquantised model. So the text, the reference
and the formula are those of llama.cpp's own `--kl-divergence`. Takes `SKELTER_*` settings.
"""

from pathlib import Path

import numpy as np
import torch
import typer

from skelter.bench.engine import bare_engine
from skelter.calibration.scoring import answer_logits

_MAGIC = b"_logits_"
_NEGLIGIBLE = -16.0  # log probability


def main(base: Path) -> None:
    engine, divergences, agreements = bare_engine(), [], []
    with base.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise typer.BadParameter(f"llama-perplexity did not write {base}")
        length, vocabulary, count = np.fromfile(file, np.int32, 3).tolist()
        first = length // 2 + 1  # the first half of each text is only context
        row = np.dtype([("scale", "f4"), ("lowest", "f4"), ("steps", "u2", vocabulary + vocabulary % 2)])
        for tokens in np.fromfile(file, np.int32, count * length).reshape(count, length).astype(np.int64):
            start = engine.tokenizer.encode_prompt("")
            tokens[: len(start)] = start
            rows = np.fromfile(file, row, length - first)
            expected = rows["scale"][:, None] * rows["steps"][:, :vocabulary] + rows["lowest"][:, None]
            ours = torch.from_numpy(answer_logits(engine.runner, tokens, first)).log_softmax(dim=1).numpy()
            divergences += np.sum(np.exp(expected) * (expected - ours), axis=1, where=expected > _NEGLIGIBLE).tolist()
            agreements += (expected.argmax(axis=1) == ours.argmax(axis=1)).tolist()
    error = np.std(divergences) / np.sqrt(len(divergences))
    typer.echo(f"KL divergence {np.mean(divergences):.6f} ± {error:.6f}; same top token {np.mean(agreements):.1%}")


if __name__ == "__main__":
    typer.run(main)
