import json
from pathlib import Path

import numpy as np
import pytest

from skelter.calibration.fitting import fit_choices, fit_probe
from skelter.deployments.settings import Settings
from skelter.engine.loading.names import default_draft
from skelter.graph.planners.lists.gate import KINDS
from skelter.spec import profile
from skelter.spec.profile import Profile, ProfileError

VERSION_1 = Path(__file__).with_name("profile-v1.json")


def test_the_default_models_have_profiles():
    settings = Settings()
    for name in (settings.large, settings.small, default_draft(settings.large)):
        assert profile.find(name).model == name
    assert profile.short_name(default_draft(settings.large)) in profile.find(settings.large).drafts


def test_the_default_model_has_its_lists_measured_and_ships_no_certificate():
    settings = Settings()
    shipped = profile.find(settings.large)
    assert set(shipped.probes) == {"list", *KINDS, "verdict", "builds"}
    assert shipped.lists["label"].is_as_good
    assert not shipped.certificates


@pytest.mark.parametrize("path", [VERSION_1, VERSION_1.with_name("profile-v2.json")])
def test_a_file_of_each_released_version_opens_whole(path):
    assert json.loads(profile.read(path).model_dump_json(exclude_unset=True)) == json.loads(path.read_text())


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (path := tmp_path / "p.json").write_bytes(b"\xef\xbb\xbf" + VERSION_1.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert profile.read(path) == profile.read(VERSION_1)


def test_the_users_own_profile_comes_before_the_one_that_ships(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    own = Profile.guess(Settings().large, 24, 32)
    profile.user_path(own.model).parent.mkdir(parents=True)
    profile.write(own, profile.user_path(own.model))
    assert profile.find(own.model) == own
    assert profile.find("someone/else") is None


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("\n}", "", "EOF"),
        ('"version": 1', '"version": 4', "version"),
        ('"state_layer": 2', '"state_layer": 9', "state_layer 9"),
        ("[3, 1]", "[3, 99]", "no head 99"),
        ("0.75", "NaN", "agreement"),
    ],
)
def test_a_damaged_profile_names_the_file_and_the_cause(tmp_path, old, new, cause):
    (path := tmp_path / "p.json").write_text(VERSION_1.read_text().replace(old, new))
    with pytest.raises(ProfileError, match=f"p.json.*{cause}.*skelter calibrate"):
        profile.read(path)


def test_fitting_recovers_the_weights_that_made_the_choices():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(4000, 3, 2))
    chosen = (features @ [2.0, -1.0] + rng.gumbel(size=(4000, 3))).argmax(axis=1)
    assert fit_choices(features, chosen, prior=[0, 0]) == pytest.approx([2, -1], abs=0.12)


def test_a_probe_is_kept_only_if_it_works_on_examples_that_it_was_not_fitted_on():
    rng = np.random.default_rng(0)
    labels, states = rng.random(120) < 0.4, rng.normal(size=(120, 400))
    assert fit_probe(states[:100], labels[:100])[0] is None
    states[labels, :20] += 2
    probe, _ = fit_probe(states[:100], labels[:100])
    assert list(states[100:] @ probe.weights + probe.bias >= 0.5) == list(labels[100:])
