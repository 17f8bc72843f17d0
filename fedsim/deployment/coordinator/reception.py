"""Decides what the network may ask: the handshake, and three of Flower's node calls, from enrolled keys."""

import functools
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import TypeVar

import httpx
from pydantic import ValidationError

from fedsim.data.cohort import Description
from fedsim.deployment.coordinator.agreement import objection
from fedsim.deployment.coordinator.members import Members
from fedsim.deployment.coordinator.waiting import Presence, RequestState, Session
from fedsim.deployment.kits import Enrolment, ServerKit
from fedsim.deployment.transport.gateway import Refusal
from fedsim.deployment.transport.superlink import Stopped, SuperLink
from fedsim.protocol import flower, handshake
from fedsim.protocol.flower import Endpoint, Signature
from fedsim.protocol.handshake import Introduction, MaskingKey, printable, software

Sent = TypeVar("Sent", MaskingKey, Introduction)


@dataclass(frozen=True)
class Caller:
    key: Enrolment
    headers: Mapping[str, str]

    @property
    def replies(self) -> int:
        count = self.headers.get(handshake.REPLIES_HEADER, "")
        return int(count) if count.isdecimal() else 0


class Reception:
    def __init__(
        self, kit: ServerKit, link: SuperLink, members: Members, tell: Callable[[str], None]
    ) -> None:
        self.presence, self.members = Presence(), members
        self._study: Description | None = None
        self._kit, self._link, self._tell, self._software = kit, link, tell, software()
        self._tell_once = functools.lru_cache(tell)
        self._register, self._joining = functools.cache(link.register), threading.Lock()
        self._replaced: set[str] = set()
        self._services: dict[str, Callable[[Caller, bytes], bytes]] = {
            handshake.OFFER_PATH: self._make_offer,
            handshake.KEY_PATH: self._take_key,
            handshake.JOIN_PATH: self._join,
            flower.NODE_HEARTBEAT.path: self._heartbeat,
            flower.PULL_REQUESTS.path: self._poll,
            flower.PUSH_REPLIES.path: self._reply,
        }

    def admit(self, method: str, path: str, headers: Mapping[str, str]) -> Callable[[bytes], bytes]:
        """Returns what answers the request's body."""
        if method != "POST" or path not in self._services:
            raise Refusal(HTTPStatus.NOT_FOUND, "this port serves enrolled sites only, and accepts no runs.")
        return functools.partial(self._services[path], Caller(self._authenticate(headers), headers))

    def leave_out_awaited(self) -> list[str]:
        """Masks need the key of everyone who will ever take part."""
        with self._joining:
            left_out, self.members.sites = self.members.awaited(), list(self.members.proposal.keys)
        return left_out

    def fix_keys(self) -> None:
        with self._joining:
            self.members.begun = True

    def settle(self, study: Description) -> None:
        """From now on, only sites whose data fits take part."""
        with self._joining:
            self._study = study
            for site, session in list(self.presence.sessions.items()):
                if objection(study, session.introduction):
                    self.presence.drop(site)  # it will join again, and hear why not

    def close(self) -> None:
        self.presence.close()
        self.members.save()

    def _authenticate(self, headers: Mapping[str, str]) -> Enrolment:
        try:
            signature = Signature.of(headers)
            ahead = signature.seconds_ahead()
        except (KeyError, ValueError, TypeError):
            raise Refusal(HTTPStatus.FORBIDDEN, "the request is not signed with a site's key.") from None
        keys = self._kit.roster().keys
        key = next((key for key in keys if key.public_key.encode() == signature.public_key), None)
        if key is None or not signature.holds():
            raise Refusal(HTTPStatus.FORBIDDEN, "its key is not enrolled. Ask the coordinator for a kit.")
        theirs = printable(headers.get(handshake.VERSION_HEADER, "other software"))[:100]
        if key.revoked:
            raise self._refuse(
                key, "its key has been revoked. Only a new kit from the coordinator will work."
            )
        if theirs != self._software:
            raise self._refuse(
                key, f"it runs {theirs}, and the coordinator {self._software}. Install the same."
            )
        if not -flower.MOST_SECONDS_BEHIND < ahead < flower.MOST_SECONDS_AHEAD:
            side = "ahead of" if ahead > 0 else "behind"
            raise self._refuse(
                key, f"its clock is {abs(ahead):.0f} s {side} the coordinator's. Set both by NTP."
            )
        if key.site not in self.members.sites:
            raise self._refuse(key, "this study began without it. It can take part in the next.")
        return key

    def _refuse(self, key: Enrolment, reason: str) -> Refusal:
        self._tell_once(f"Refused {key.site}: {reason}")
        return Refusal(HTTPStatus.FORBIDDEN, reason)

    def _make_offer(self, caller: Caller, _body: bytes) -> bytes:
        with self._joining:
            return self.members.offer(caller.key.site).model_dump_json().encode()

    def _read(self, kind: type[Sent], caller: Caller, body: bytes) -> Sent:
        try:
            return kind.model_validate_json(body)
        except ValidationError:
            raise self._refuse(caller.key, "its handshake cannot be read. Install fedsim again.") from None

    def _take_key(self, caller: Caller, body: bytes) -> bytes:
        """Until the study begins, a site may change its key, and everyone must then approve again."""
        site, given = caller.key.site, self._read(MaskingKey, caller, body)
        self._token(caller)
        with self._joining:
            if given.study != self.members.proposal.study or site not in self.members.sites:
                raise _changed()
            if reason := self.members.objection_to_key(site, given.key):
                raise self._refuse(caller.key, reason)
            earlier = self.members.proposal.keys.get(site)
            if earlier != given.key:
                self.members.take_key(site, given.key)
                self._tell(
                    f"{site} has given {'a new key, so the fingerprint changes' if earlier else 'its key'}."
                )
                if session := self.presence.sessions.get(site):
                    self._replaced.add(session.token)
                for joined in list(self.presence.sessions):
                    self.presence.drop(joined)
        return b""

    def _join(self, caller: Caller, body: bytes) -> bytes:
        site, token = caller.key.site, self._token(caller)
        introduction = self._read(Introduction, caller, body)
        with self._joining:
            if self.members.awaited() or introduction.approved != self.members.proposal.fingerprint:
                raise _changed()
            if reason := self.members.objection_to_replies(site, caller.replies):
                raise self._refuse(caller.key, reason)
            if self._study and (reason := objection(self._study, introduction)):
                raise self._refuse(caller.key, reason)
            try:
                node = self._register(caller.key.public_key)
            except Stopped:
                raise _unavailable() from None
            earlier = self.presence.sessions.get(site)
            if earlier is not None and earlier.token != token:
                self._replaced.add(earlier.token)
            self._tell(f"{site} has joined{' again' if earlier else ''}.")
            self.presence.join(site, Session(token, node, introduction))
        return str(node).encode()

    def _token(self, caller: Caller) -> str:
        token = f"{caller.key.public_key} {caller.headers.get(handshake.SESSION_HEADER)}"
        if token in self._replaced:
            raise self._refuse(caller.key, "another client has joined with the same kit. Run only one.")
        return token

    def _session(self, caller: Caller) -> Session:
        token, session = self._token(caller), self.presence.sessions.get(caller.key.site)
        if session is None or session.token != token:
            raise Refusal(HTTPStatus.UNAUTHORIZED, "it has not joined.")
        session.last_heard = time.monotonic()
        return session

    def _heartbeat(self, caller: Caller, body: bytes) -> bytes:
        self._session(caller)
        return self._relay(flower.NODE_HEARTBEAT, caller, body)

    def _poll(self, caller: Caller, body: bytes) -> bytes:
        session = self._session(caller)
        awaited = self.presence.hold_poll(caller.key.site, session)
        if awaited is None:
            return b""
        self._authenticate(caller.headers)  # the key may have been revoked during the wait
        response = self._relay(flower.PULL_REQUESTS, caller, body)
        pulled = flower.PULL_REQUESTS.response.FromString(response).messages_list
        if pulled:
            self.presence.advance(session, pulled[0].metadata.message_id, RequestState.DELIVERED)
        else:
            self.presence.advance(session, awaited, RequestState.IDLE)
        return response

    def _reply(self, caller: Caller, body: bytes) -> bytes:
        session = self._session(caller)
        replies = [reply.metadata for reply in flower.PUSH_REPLIES.request.FromString(body).messages_list]
        # The SuperLink believes the sender that a reply names.
        if [reply.src_node_id for reply in replies] != [session.node]:
            raise self._refuse(caller.key, "it replied in another site's name.")
        self.members.note_replies(caller.key.site, caller.replies)
        # A reply that comes too late, or that the SuperLink turns down, is dropped. If it is still needed,
        # the site's next poll shows that.
        if (request := replies[0].reply_to_message_id) == session.request:
            with suppress(Refusal):
                response = self._relay(flower.PUSH_REPLIES, caller, body)
                self.presence.advance(session, request, RequestState.ANSWERED)
                return response
        return b""

    def _relay(self, endpoint: Endpoint, caller: Caller, body: bytes) -> bytes:
        headers = flower.PROTOBUF | {name: caller.headers[name] for name in flower.SIGNATURE_HEADERS}
        try:
            return (
                self._link.http.post(endpoint.path, content=body, headers=headers).raise_for_status().content
            )
        except httpx.HTTPError:
            raise _unavailable() from None


def _changed() -> Refusal:
    return Refusal(HTTPStatus.UNAUTHORIZED, "the study on offer has changed.")


def _unavailable() -> Refusal:
    return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "its SuperLink does not answer.")
