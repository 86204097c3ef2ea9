"""A second Serve application, which calls Skelter by handle: `python examples/ray_app.py RAY_ADDRESS`.

`skelter serve` prints the address, as "Started Ray at ...". This script joins that Ray, and starts none.
"""

import asyncio
import os
import re
import sys

# That Ray listens on loopback only. Without this, Ray swaps 127.0.0.1 for the machine's outward address.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import ray
from ray import serve


class Proofreader:
    """Needs neither torch nor the skelter package: requests and replies are the HTTP bodies, as dicts."""

    def __init__(self) -> None:
        self._skelter = serve.get_app_handle("skelter")

    async def __call__(self, text: str) -> str:
        messages = [{"role": "user", "content": f"Correct the spelling, and reply with only the sentence: {text}"}]
        reply = await self._skelter.chat.remote({"messages": messages, "temperature": 0, "max_tokens": 40})
        return str(reply["choices"][0]["message"]["content"])


async def main(address: str) -> None:
    ray.init(address, log_to_driver=False)
    deployment = serve.deployment(Proofreader, ray_actor_options={"num_cpus": 0}, graceful_shutdown_wait_loop_s=0.1)
    proofreader = serve.run(deployment.bind(), name="proofreader", route_prefix=None)
    try:
        print(await proofreader.remote("The libary opens at nine in the mornning."))
    finally:
        serve.delete("proofreader")


if __name__ == "__main__":
    if len(sys.argv) != 2 or not re.fullmatch(r".+:\d+", sys.argv[1]):  # for "" or "local", Ray would start a cluster
        sys.exit("Give the HOST:PORT that `skelter serve` prints after 'Started Ray at'.")
    asyncio.run(main(sys.argv[1]))
