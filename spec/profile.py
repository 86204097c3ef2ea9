"""What calibration found out about a model, and where that is kept."""

import json
import os
from operator import not_
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    JsonValue,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

HEADS = 50

Weight = Annotated[float, Field(ge=-100, le=100)]
Weights = tuple[Weight, Weight, Weight, Weight]  # of `acceptance.copy_features`
Rising = Annotated[tuple[FiniteFloat, ...], AfterValidator(lambda values: tuple(sorted(values)))]


class ProfileError(ValueError):
    pass


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class CopyFit(_Strict):
    ngram: Weights = (-0.3, 1.0, -0.9, 0.0)
    hidden: Weights = (0.0, 0.9, -3.0, 3.0)
    attention: Weights = (-0.2, 1.0, -1.8, 2.5)


class DraftFit(_Strict):
    """Turns a draft model's scores into the probability that a token is the large model's choice."""

    agreement: float = Field(0.7, ge=0, le=1)
    sharpness: float = Field(1.3, gt=0, le=100)
    copy_bonus: Weight = 0.35
    copy_weight: Weight = 0.15


class Probe(_Strict):
    """A linear function of the unit-length hidden state at `state_layer`: about 1 for yes and 0 for no."""

    weights: list[FiniteFloat]
    bias: FiniteFloat


class ListFit(_Strict):
    """The mean score of an item, in lists of one kind that were answered directly and then split."""

    items: PositiveInt
    direct: float = Field(ge=0, le=1)
    split: float = Field(ge=0, le=1)

    @property
    def is_as_good(self) -> bool:
        return self.split >= self.direct


class CertificateFit(_Strict):
    """`routing.certificate.Certificate` says what the numbers mean."""

    items: PositiveInt
    disagreements: Rising
    quantiles: Rising = Field(min_length=1)


class Profile(_Strict):
    version: Literal[1, 2, 3] = 3  # 1 has no probes, and 2 no lists and no certificates
    model: str
    layers: PositiveInt
    heads_per_layer: PositiveInt
    state_layer: NonNegativeInt
    induction_heads: list[tuple[NonNegativeInt, NonNegativeInt]] = Field(min_length=1)
    copies: CopyFit = CopyFit()
    drafts: dict[str, DraftFit] = {}  # by the draft model's short name
    lists: dict[str, ListFit] = {}  # by kind
    certificates: dict[str, dict[str, CertificateFit]] = {}  # by the small model's short name, then by kind of list
    probes: dict[str, Probe] = {}
    pairs: dict[str, JsonValue] = Field({}, exclude_if=not_)  # version 2's fit of a small model, which is not used

    @model_validator(mode="after")
    def _within_the_model(self) -> Self:
        if self.state_layer >= self.layers:
            raise ValueError(f"state_layer {self.state_layer} is not one of {self.layers} layers")
        for layer, head in self.induction_heads:
            if layer >= self.layers or head >= self.heads_per_layer:
                raise ValueError(f"the model has no head {head} in layer {layer}")
        return self

    @classmethod
    def guess(cls, model: str, layers: int, heads: int) -> "Profile":
        """For a model that was never calibrated: a layer a third of the way up, and heads spread over those above."""
        above = [(layer, head) for layer in range(layers // 3, layers) for head in range(heads)]
        spread = above[:: -(-len(above) // HEADS)]
        return cls(model=model, layers=layers, heads_per_layer=heads, state_layer=layers // 3, induction_heads=spread)

    def check(self, model: str, layers: int, heads: int, hidden: int) -> None:
        if not same_model(self.model, model) or (self.layers, self.heads_per_layer) != (layers, heads):
            raise ProfileError(
                f"The profile is for {self.model} ({self.layers} layers of {self.heads_per_layer} heads), not for "
                f"{model} ({layers} layers of {heads} heads). Run `skelter calibrate` for this model."
            )
        if any(len(probe.weights) != hidden for probe in self.probes.values()):
            raise ProfileError(f"The profile's probes do not have {hidden} weights. Run `skelter calibrate` again.")


def short_name(model: str) -> str:
    """The same for a hub id and for a folder that holds a copy."""
    return Path(model).name


def same_model(one: str, other: str) -> bool:
    """A GGUF file's metadata does not keep the case of a name."""
    return short_name(one).lower() == short_name(other).lower()


def fit_for[Fit](fits: dict[str, Fit], model: str) -> Fit | None:
    return next((fit for name, fit in fits.items() if same_model(name, model)), None)


def user_path(model: str) -> Path:
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return home / "skelter" / "profiles" / f"{short_name(model)}.json"


def read(path: Path) -> Profile:
    try:
        return Profile.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise ProfileError(f"Cannot read the profile {path}: {error}") from error
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise ProfileError(
            f"The profile {path} is damaged or from a newer Skelter ({cause}). Run `skelter calibrate` to replace it."
        ) from error


def write(profile: Profile, path: Path) -> None:
    """A field a line. The file is replaced in one step, so that a server never reads half of one."""
    fields = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in profile.model_dump().items())
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text("{\n" + ",\n".join(fields) + "\n}\n", encoding="utf-8")
    partial.replace(path)


def find(model: str, path: Path | None = None) -> Profile | None:
    """The profile at `path`; otherwise the user's own for this model, or the one that ships."""
    if path:
        return read(path)
    own = user_path(model)
    paths = [own, *sorted(own.parent.glob("*.json")), *Path(__file__).with_name("profiles").glob("*.json")]
    return next((read(each) for each in paths if same_model(each.stem, model) and each.exists()), None)
