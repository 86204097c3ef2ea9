"""The `skelter` field of a request."""

import re
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, StrictInt, model_validator

from skelter.core.types import MAX_DRAFT, Speculation
from skelter.deployments.protocols.fields import MAX_BODY, Body, Name, Stops, within_schema_size
from skelter.deployments.protocols.response_format import ResponseFormat
from skelter.deployments.protocols.sampling import Sampling
from skelter.graph.dag import MAX_NODES
from skelter.graph.planners.base import GivenNode
from skelter.graph.prompts import SEPARATOR
from skelter.routing.load import Size
from skelter.schemas.source import SchemaSpec


class GraphNode(Sampling):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    id: Name
    prompt: str = Field(min_length=1, max_length=MAX_BODY)
    needs: list[Name] = Field([], max_length=MAX_NODES, fail_fast=True)
    map: Name | None = None
    difficulty: float = Field(1.0, ge=0, le=1)
    model: Size | None = None
    max_tokens: StrictInt | None = Field(None, ge=1)
    stop: Stops = ()
    response_format: ResponseFormat = ResponseFormat()

    def given(self) -> GivenNode:
        """Its schema is added once it has been compiled."""
        named = self.response_format.json_schema
        return GivenNode(
            id=self.id,
            prompt=self.prompt + (SEPARATOR + named.instruction if named else ""),
            needs=tuple(dict.fromkeys([*self.needs, *filter(None, [self.map])])),
            map=self.map,
            difficulty=self.difficulty,
            model=self.model,
            max_tokens=self.max_tokens,
            sampling=self.model_dump(include=set(Sampling.model_fields), exclude_unset=True),
            stop=self.stop,
        )


def _few_enough(nodes: Any) -> Any:
    if isinstance(nodes, list) and len(nodes) > MAX_NODES and isinstance(first := nodes[MAX_NODES], dict):
        raise ValueError(f"node {str(first.get('id'))[:256]!r} is the first past the limit of {MAX_NODES} nodes")
    return nodes


class Graph(Body):
    model_config = ConfigDict(extra="forbid")

    nodes: Annotated[list[GraphNode], BeforeValidator(_few_enough)] = Field(
        min_length=1, max_length=MAX_NODES, fail_fast=True
    )

    @property
    def schemas(self) -> list[SchemaSpec]:
        return [replace(spec, node=node.id) for node in self.nodes if (spec := node.response_format.spec)]

    @model_validator(mode="after")
    def _can_grow(self) -> Self:
        within_schema_size([spec.schema for spec in self.schemas])
        maps = {node.id for node in self.nodes if node.map}
        for node in self.nodes:
            if (part := re.fullmatch(r"(?s)(.*)\[\d+\]", node.id)) and part[1] in maps:
                raise ValueError(f"the id {node.id!r} belongs to an item of the map {part[1]!r}")
        return self


class Options(Body):
    model_config = ConfigDict(extra="forbid")

    speculation: Speculation = "auto"
    draft_tokens: StrictInt | None = Field(None, ge=0, le=MAX_DRAFT)
    quality: float | None = Field(None, ge=0, le=1)
    timeout: float | None = Field(None, gt=0)
    graph: Graph | None = None
    live: bool = False

    @property
    def nodes(self) -> list[GivenNode]:
        return [node.given() for node in self.graph.nodes] if self.graph else []

    @property
    def schemas(self) -> list[SchemaSpec]:
        return self.graph.schemas if self.graph else []
