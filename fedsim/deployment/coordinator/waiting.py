"""How long the coordinator waits for its sites, and what it says meanwhile."""

import time
from collections.abc import Callable, Collection

from fedsim.deployment.coordinator.presence import Presence
from fedsim.deployment.kits import ServerKit
from fedsim.deployment.transport.heartbeat import HEARTBEAT_SECONDS
from fedsim.deployment.transport.superlink import Stopped, SuperLink
from fedsim.study.arm import Deployment

_FIRST_NOTICE_SECONDS = 5
_LONGEST_SILENCE_SECONDS = 300


class SitesMissing(Stopped):
    pass


class Waiter:
    def __init__(
        self,
        rules: Deployment,
        kit: ServerKit,
        link: SuperLink,
        presence: Presence,
        tell: Callable[[str], None],
    ) -> None:
        self.presence = presence
        self._rules, self._kit, self._link, self._tell = rules, kit, link, tell

    def wait(
        self, asked: int, missing: Callable[[], Collection[str]], purpose: str, needed: int | None = None
    ) -> list[str]:
        """Calls `missing` after every change, until it is empty. Returns those that are excused.

        `needed` is how many of the sites asked will do; by default the scenario's quorum, or all.
        """
        started, seen, notice = time.monotonic(), -1, _FIRST_NOTICE_SECONDS
        excusable = asked - (min(asked, self._rules.quorum or asked) if needed is None else needed)
        while True:
            seen = self.presence.wait_for_change(seen, 0.5)
            sites, waited = sorted(missing()), time.monotonic() - started
            if not sites:
                return []
            overdue = self._overdue(waited)
            if len(sites) <= excusable and (overdue or not self._worth_waiting_for(sites)):
                if newly := [site for site in sites if site not in self.presence.absent]:
                    self._tell(f"Going on without {self._describe(newly)}.")
                self.presence.absent.update(sites)
                return sites
            if overdue:
                raise SitesMissing(
                    f"Waited {self._rules.wait_minutes:g} minutes for {self._describe(sites)} {purpose}. "
                    "Run the same command again to resume; deployment.wait_minutes and deployment.quorum "
                    "say how long to wait, and for how many."
                )
            self._link.check()
            if waited > notice:
                self._tell(f"Waiting for {self._describe(sites)} {purpose}.")
                notice += min(3 * notice, _LONGEST_SILENCE_SECONDS)

    def _overdue(self, waited_seconds: float) -> bool:
        return waited_seconds > self._rules.wait_minutes * 60

    def _worth_waiting_for(self, sites: list[str]) -> bool:
        return bool(set(sites).intersection(self._kit.roster().sites) - self.presence.absent)

    def _describe(self, sites: list[str]) -> str:
        enrolled = self._kit.roster().sites
        return ", ".join(f"{site} ({self._state(site) if site in enrolled else 'revoked'})" for site in sites)

    def _state(self, site: str) -> str:
        seat = self.presence.seats.get(site)
        if seat is None:
            return "not connected"
        silence = time.monotonic() - seat.last_heard
        return f"last heard {silence:.0f} s ago" if silence > 1.5 * HEARTBEAT_SECONDS else "connected"
