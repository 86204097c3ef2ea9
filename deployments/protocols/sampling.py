"""The sampling fields of a request, or of one of its graph's nodes."""

from typing import Annotated

from pydantic import AfterValidator, Field, StrictInt

from skelter.deployments.protocols.fields import MAX_BIASES, Body, at_most

Bias = Annotated[float, Field(ge=-100, le=100)]
TopK = Annotated[StrictInt, Field(ge=-1), AfterValidator(lambda k: max(0, k))]  # both -1 and 0 turn it off


class Sampling(Body):
    """Each is copied to the field of its name in `SamplingParams`."""

    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: TopK | None = None
    min_p: float | None = Field(None, ge=0, le=1)
    frequency_penalty: float = Field(0.0, ge=-2, le=2)
    presence_penalty: float = Field(0.0, ge=-2, le=2)
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    logit_bias: Annotated[dict[int, Bias], at_most(MAX_BIASES)] = Field({})
    seed: StrictInt | None = None
