"""A Flower Grid that calls the ClientApp in this process."""

import itertools
from collections.abc import Iterable, Mapping

from fedsim.protocol.flower import ClientApp, Context, Grid, Message, RecordDict, Run, act_as_server, with_id

RUN_ID = SERVER_NODE = 1


class LocalGrid(Grid):
    """Flower's own simulator polls every 0.1 s, and its random node ids change the results between runs."""

    def __init__(self, app: ClientApp, node_configs: Mapping[int, Mapping[str, str]]) -> None:
        act_as_server(RUN_ID, SERVER_NODE)
        self._app, self._run = app, Run.create_empty(RUN_ID)
        self._contexts = {
            node: Context(RUN_ID, node, dict(config), RecordDict(), {})
            for node, config in node_configs.items()
        }
        self._message_ids = map(str, itertools.count())
        self._replies: dict[str, Message] = {}

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        pushed = []
        for message in messages:
            pushed.append(next(self._message_ids))
            context = self._contexts[message.metadata.dst_node_id]
            self._replies[pushed[-1]] = self._app(with_id(message, pushed[-1]), context)
        return pushed

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(message_id) for message_id in message_ids if message_id in self._replies]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """Every reply is there once its message is pushed, so nothing is left to time out."""
        return self.pull_messages(self.push_messages(messages))
