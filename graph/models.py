"""What a graph needs from the models, wherever they run."""

from collections.abc import AsyncGenerator
from typing import Literal, Protocol

from skelter.core.types import Delta, Request
from skelter.routing.load import Load, Size

CHARACTERS_PER_TOKEN = 4  # for estimates, where there is no tokenizer

# Why a request goes to its model. No other may stand in for one that is named, and a try that fails is not resumed.
Choice = Literal["default", "named", "try"]


class Models(Protocol):
    async def loads(self) -> list[Load]:
        """What each live replica is doing. A large one comes first."""

    def generate(
        self, model: Size, request: Request, replica: str = "", choice: Choice = "default"
    ) -> AsyncGenerator[Delta]:
        """On the replica that the router chose, if it did. Raises InvalidRequest. Closing the stream stops the work."""

    async def token_ends(self, texts: list[str]) -> list[list[int]]:
        """Where each text's tokens end, in characters, with the tokenizer of the model that answers."""


async def count_tokens(models: Models, texts: list[str]) -> list[int]:
    return [len(ends) for ends in await models.token_ends(texts)] if texts else []
