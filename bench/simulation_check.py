"""Sends random graphs to a running Skelter, and simulates them: `python -m skelter.bench.simulation_check`.

They go to the large model with speculation off, as the simulation has neither drafts nor shared cores.
"""

import asyncio
import random
import time
import uuid
from dataclasses import replace
from statistics import fmean

import httpx
import typer

from skelter.bench.routing import Arrivals, arrive, measure, random_graph
from skelter.bench.support.simulation import Graph, Simulation
from skelter.measure.client import connect
from skelter.routing.placement import dispatch

_TOKENS = 30  # of each node


async def _send(http: httpx.AsyncClient, url: str, when: float, graph: Graph) -> tuple[float, Graph]:
    """The seconds that it took, and the graph as it turned out."""
    dag = graph.dag
    nodes = [{"id": n, "prompt": f"{n}: tell a long story.", "needs": list(dag.predecessors(n))} for n in dag]
    body = {
        "model": "large",
        "messages": [{"role": "user", "content": "Go on."}],
        "temperature": 0,
        "max_tokens": (_TOKENS + 1) * sum(not dag.out_degree(node) for node in dag),
        "cache_salt": uuid.uuid4().hex,
        "skelter": {"speculation": "off", "graph": {"nodes": nodes}},
    }
    await asyncio.sleep(when)
    started = time.perf_counter()
    reply = (await http.post(f"{url}/chat/completions", json=body)).raise_for_status().json()
    tokens = {node["id"]: max(1, node["tokens"]) for node in reply["skelter"]["nodes"]}
    computed = reply["usage"]["prompt_tokens"] - reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    weights = {node: 0.5 + dag.in_degree[node] for node in dag}  # a prompt is mostly the texts that it needs
    expected = {
        node: replace(task, tokens=_TOKENS, prompt=round(computed * weights[node] / sum(weights.values())))
        for node, task in graph.expected.items()
    }
    return time.perf_counter() - started, replace(graph, expected=expected, tokens=tokens)


async def _send_all(url: str, arrivals: Arrivals) -> list[tuple[float, Graph]]:
    async with connect() as http:
        return await asyncio.gather(*(_send(http, url, when, graph) for when, graph in arrivals))


def main(url: str = "http://127.0.0.1:8000/v1", graphs: int = 6, seed: int = 0) -> None:
    large, _ = measure()
    chance = random.Random(seed)
    for level in (0.3, 3.0):
        made = [random_graph(chance) for _ in range(graphs)]
        arrivals = arrive(made, level / large.cost.token_time, chance)
        real = asyncio.run(_send_all(url, arrivals))
        again = [(when, graph) for (when, _), (_, graph) in zip(arrivals, real, strict=True)]
        simulated = fmean(Simulation([large], dispatch).run(again).seconds)
        measured = fmean(seconds for seconds, _ in real)
        typer.echo(f"load {level:g}: real {measured:.1f} s, simulated {simulated:.1f} s ({simulated / measured:.2f}x)")


if __name__ == "__main__":
    typer.run(main)
