"""Skelter as other Ray users meet it: by handle, through `serve run`, and in the files that we ship."""

import json
import subprocess
import sys
import time
from pathlib import Path

import jsonschema
import openai
import pytest
import ray
import yaml
from ray import serve
from ray.serve.schema import ServeDeploySchema

from skelter.deployments.app import build
from skelter.deployments.resources import share_gpus
from skelter.deployments.schema import UNSUPPORTED
from skelter.deployments.settings import Settings
from support import LARGE, OPEN_QUESTION, SMALL, chat

REPOSITORY = Path(__file__).parents[2]
ROUTES = {"auto": "direct", "graph": "graph"}


def body(model):
    return {
        "model": model,
        "messages": chat(OPEN_QUESTION),
        "temperature": 0,
        "max_tokens": 300 if model == "graph" else 20,
    }


@pytest.fixture(scope="module")
def caller(server):
    @serve.deployment(ray_actor_options={"num_cpus": 0}, graceful_shutdown_wait_loop_s=0.1)
    class Caller:
        def __init__(self):
            self.skelter = serve.get_app_handle("skelter")

        async def both_ways(self, request):
            stream = self.skelter.options(stream=True).chat_stream.remote(request)
            return [chunk async for chunk in stream], await self.skelter.chat.remote(request)

        async def refusal(self, request):
            try:
                await self.skelter.chat.remote(request)
            except ValueError as error:
                return str(error.cause)

        async def plan(self, request):
            return await self.skelter.plan.remote(request)

        async def imported(self):
            return {"torch", "skelter"} & set(sys.modules)

    yield serve.run(Caller.bind(), name="caller", route_prefix=None)
    serve.delete("caller")


@pytest.mark.parametrize("model", ROUTES)
def test_a_second_app_gets_plain_dicts_by_handle(caller, model):
    chunks, whole = caller.both_ways.remote(body(model)).result()
    assert whole["skelter"]["route"] == chunks[-1]["skelter"]["route"] == ROUTES[model]
    assert whole["choices"][0]["message"]["content"].startswith(chunks[0]["choices"][0]["delta"]["content"])
    assert caller.plan.remote(body(model)).result()["route"] == ROUTES[model]
    assert json.loads(json.dumps([chunks, whole])) == [chunks, whole]


def test_a_second_app_gets_a_value_error_and_needs_neither_torch_nor_this_package(caller):
    assert "messages" in caller.refusal.remote({"messages": []}).result()
    assert "messages" in caller.refusal.remote({"messages": chat("\ud800")}).result()
    assert caller.imported.remote().result() == set()


@pytest.mark.parametrize("source", ["builder", "config"])
def test_serve_run_gives_a_direct_and_a_split_answer(server, tmp_path, source):
    arguments = {"large": LARGE, "small": SMALL, "draft": "none", "gpus": 0, "kv_gib": 0.25}
    if source == "builder":
        target = ["--name", source, "--route-prefix", f"/{source}", "skelter.deployments.app:build"]
        target += [f"{name}={value}" for name, value in arguments.items()]
    else:
        config = yaml.safe_load((REPOSITORY / "serve.yaml").read_text())
        config["http_options"]["port"] = server.port
        config["applications"][0] |= {"name": source, "route_prefix": f"/{source}", "args": arguments}
        (tmp_path / "serve.yaml").write_text(yaml.safe_dump(config))
        target = ["serve.yaml"]
    command = [Path(sys.executable).with_name("serve"), "run", "--address", server.ray, "--non-blocking", *target]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=300)
    try:
        deadline = time.monotonic() + 300
        while (status := serve.status().applications[source]).status != "RUNNING":
            assert status.status != "DEPLOY_FAILED", status
            assert time.monotonic() < deadline, status
            time.sleep(0.5)
        client = openai.OpenAI(base_url=f"{server.root}/{source}/v1", api_key="none is set")
        for model, route in ROUTES.items():
            reply = client.chat.completions.create(**body(model))
            assert reply.skelter["route"] == route
            assert reply.choices[0].message.content
    finally:
        serve.delete(source)


def test_the_shipped_files_fit_rays_schemas_and_our_settings():
    schema = json.loads((Path(ray.__file__).parent / "autoscaler" / "ray-schema.json").read_text())
    jsonschema.validate(yaml.safe_load((REPOSITORY / "cluster.yaml").read_text()), schema)
    config = ServeDeploySchema.model_validate(yaml.safe_load((REPOSITORY / "serve.yaml").read_text()))
    assert Settings(**config.applications[0].args).large == Settings().large
    assert config.http_options.host == "127.0.0.1"


def test_the_manual_has_every_setting_and_every_refused_field():
    settings, api = ((REPOSITORY / "docs" / name).read_text() for name in ("settings.md", "api.md"))
    assert [name for name in Settings.model_fields if f"| `{name}` |" not in settings] == []
    assert [name for name in UNSUPPORTED if f"`{name}`" not in api] == []


def test_with_two_shards_the_large_replica_reserves_two_gpus():
    *_, large, small = build(Settings(large_shards=2, gpus=3))._bound_deployment.init_args
    assert [each._bound_deployment.ray_actor_options["num_gpus"] for each in (large, small)] == [2, 1]
    assert large._bound_deployment.init_args[0].gpus == 2


@pytest.mark.parametrize(
    ("gpus", "shards", "shares"), [(0, 1, (0, 0)), (1, 1, (0.75, 0.25)), (2, 1, (1, 1)), (2, 2, (2, 0)), (8, 2, (2, 1))]
)
def test_gpus_are_shared_between_the_models(gpus, shards, shares):
    assert share_gpus(gpus, shards, has_small=True) == shares


def test_builder_arguments_come_before_variables_and_a_misspelt_one_is_refused(monkeypatch):
    monkeypatch.setenv("SKELTER_SMALL", "none")
    monkeypatch.setenv("SKELTER_PORT", "1")
    settings = Settings.model_validate({"port": "2"})
    assert (settings.small, settings.port) == (None, 2)
    with pytest.raises(ValueError, match="larg"):
        Settings.model_validate({"larg": "x"})
