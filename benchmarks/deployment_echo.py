"""The Flower app that deployment_overhead.py times: 1 MB to each of two sites, and 1 MB back."""

import json
import time
from pathlib import Path

import numpy as np
import torch  # noqa: F401  # as any real client would
from flwr.app import Array, ArrayRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

SITES, BYTES = 2, 1_000_000

client = ClientApp()
server = ServerApp()


@client.train()
def echo(message, context):
    sent = message.content["packet"]["packet"]
    # Flower would not upload a chunk that it already holds.
    data = sent.data[:-8] + context.node_id.to_bytes(8, "big")
    array = Array(dtype=sent.dtype, shape=sent.shape, stype=sent.stype, data=data)
    return Message(RecordDict({"packet": ArrayRecord({"packet": array})}), reply_to=message)


@server.main()
def time_rounds(grid, context):
    # Not at the top, where a stock client would pay for it with every message.
    from fedsim.protocol.flower import packed_content, to_content
    from fedsim.protocol.messages import Packet

    while len(nodes := list(grid.get_node_ids())) < SITES:
        time.sleep(0.1)
    random, seconds = np.random.default_rng(0), []
    for _ in range(context.run_config["rounds"] + 1):
        content = to_content(Packet(arrays={"weights": random.integers(256, size=BYTES, dtype=np.uint8)}))
        started = time.perf_counter()
        replies = list(grid.send_and_receive([Message(content, node, "train") for node in nodes]))
        seconds.append(time.perf_counter() - started)
        assert [packed_content(reply.content)[:-8] for reply in replies] == [
            packed_content(content)[:-8]
        ] * SITES
    Path(context.run_config["result"]).write_text(json.dumps(seconds[1:]))  # the first round warms up
