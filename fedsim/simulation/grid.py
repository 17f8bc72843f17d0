"""A Flower Grid that calls the ClientApp directly."""

import itertools
from collections.abc import Callable, Iterable, Mapping

from fedsim.clients import app as clients
from fedsim.protocol.flower import (
    Context,
    Message,
    RecordDict,
    Run,
    RunGrid,
    act_as_server,
    has_identity,
    with_id,
)

RUN_ID = SERVER_NODE = 1

NodeConfig = Mapping[str, str]
Request = tuple[Message, NodeConfig]
# Answers requests, in any order and in any process.
Courier = Callable[[list[Request]], list[Message]]


def answer_here(requests: list[Request]) -> list[Message]:
    return [
        clients.app(message, Context(RUN_ID, message.metadata.dst_node_id, dict(config), RecordDict(), {}))
        for message, config in requests
    ]


class LocalGrid(RunGrid):
    """Flower's own simulator polls every 0.1 s, and its random node ids change the results between runs."""

    def __init__(self, node_configs: Mapping[int, NodeConfig], courier: Courier) -> None:
        if not has_identity():  # a coordinator in this process needs to keep its own
            act_as_server(RUN_ID, SERVER_NODE)
        self._configs, self._courier, self._run = node_configs, courier, Run.create_empty(RUN_ID)
        self._message_ids = map(str, itertools.count())
        self._replies: dict[str, Message] = {}

    def get_node_ids(self) -> list[int]:
        return list(self._configs)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        numbered = [with_id(message, next(self._message_ids)) for message in messages]
        replies = self._courier(
            [(message, self._configs[message.metadata.dst_node_id]) for message in numbered]
        )
        self._replies |= {reply.metadata.reply_to_message_id: reply for reply in replies}
        return [message.metadata.message_id for message in numbered]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(message_id) for message_id in message_ids if message_id in self._replies]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """Every reply is there once its message is pushed, so nothing is left to time out."""
        return self.pull_messages(self.push_messages(messages))
