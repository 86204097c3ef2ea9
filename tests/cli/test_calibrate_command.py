import json

from typer.testing import CliRunner

from skelter.calibration import calibrate as calibration
from skelter.cli.main import app
from skelter.deployments.resources import engine_configs
from skelter.deployments.settings import Settings
from skelter.spec import profile
from support import COPY, SMALL, WORDS


def test_it_finds_the_induction_heads_measures_lists_and_serving_picks_the_profile_up(tmp_path, monkeypatch):
    shipped = profile.find(SMALL)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for name, step in (("outlines.jsonl", 30), ("list_tasks.jsonl", 100)):
        lines = (calibration.EXAMPLES / name).read_text(encoding="utf-8").splitlines(keepends=True)
        (tmp_path / name).write_text("".join(lines[::step]), encoding="utf-8")
    things = [f"1. {word}\n2. sun\n3. tea" for word in WORDS.split()[:6]]
    kinds = (("label", "Classify each word."), ("translate", "In French:"), (None, "Write a story about:"))
    lists = [{"kind": kind, "text": f"{told}\n{each}"} for kind, told in kinds for each in things]
    (tmp_path / "lists.jsonl").write_text("\n".join(map(json.dumps, lists)))
    monkeypatch.setattr(calibration, "EXAMPLES", tmp_path)
    turns = [[COPY, "Again."], [f"Write this in the same order, with commas: {WORDS}"]]
    own = {"turns": [lists[0]["text"]], "items": ["apple", "sun", "tea"], "answers": ["food", "star", "drink"]}
    (file := tmp_path / "own.jsonl").write_text(
        "\n".join(json.dumps({**line, "max_tokens": 60}) for line in [*({"turns": each} for each in turns), own])
    )
    flags = ["--small", SMALL, "--gpus", "0", "--limit", "3"]
    result = CliRunner().invoke(app, ["calibrate", str(file), "--large", SMALL, "--draft", SMALL, *flags])
    assert result.exit_code == 0, result.output
    made = engine_configs(Settings(large=SMALL), gpus=0)[0].profile
    assert made != shipped
    assert len(set(made.induction_heads[:5]) & set(shipped.induction_heads[:10])) >= 3
    assert made.drafts[profile.short_name(SMALL)].agreement > 0.9
    assert made.lists["label"].items >= 3
    twin = made.certificates[profile.short_name(SMALL)]["label"]
    assert (twin.items > 0, twin.disagreements) == (True, ())  # a model agrees with itself


def test_a_bad_line_is_named_before_any_model_loads(tmp_path):
    (file := tmp_path / "own.jsonl").write_text('{"turns": ["a"]}\n{"turns": []}')
    result = CliRunner().invoke(app, ["calibrate", str(file), "--large", "no/model"])
    assert result.exit_code == 1
    assert "own.jsonl, line 2: turns" in result.stderr
