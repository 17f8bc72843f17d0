"""A proposal in plain words, and the hospital's decision on it."""

import re
import sys
import textwrap
from collections.abc import Callable

import click

from fedsim.core.errors import FedsimError
from fedsim.deployment.files import store
from fedsim.deployment.hospital.participation import Participation
from fedsim.deployment.hospital.study_folder import PROPOSAL_FILE
from fedsim.protocol.handshake import FINGERPRINT_DIGITS, Proposal, printable
from fedsim.study.arm import Arm

ANY = "any"
_FEWEST_THAT_HIDE = 3  # hospitals in a total, so that none can work out another's part


def read_choice(typed: str) -> str:
    """`any`, or a fingerprint however its groups were typed."""
    digits = re.sub(r"[\s:-]", "", typed).lower()
    if digits == ANY:
        return ANY
    if not re.fullmatch(f"[0-9a-f]{{{FINGERPRINT_DIGITS}}}", digits):
        raise FedsimError(
            f"--approve {typed!r:.100}: give the whole fingerprint, as 'fedsim doctor' shows it, or '{ANY}' "
            "for a trial."
        )
    return "-".join(textwrap.wrap(digits, 4))


def require_approval(study: Participation, choice: str | None, tell: Callable[[str], None]) -> None:
    fingerprint = study.proposal.fingerprint
    if choice in (None, ANY, fingerprint) and study.kept.has_approved(study.proposal):
        tell(f"This site has approved the study with the fingerprint {fingerprint}.")
        return
    account = show(study, tell)
    if choice is None and sys.stdin is not None and sys.stdin.isatty():
        if not click.confirm("Do the other hospitals see this fingerprint, and do you approve the study?"):
            raise FedsimError("The study is not approved, so this site does not take part.")
    elif choice is None:
        raise FedsimError(
            "The study needs this hospital's approval. Compare the fingerprint with the other hospitals, "
            f"then run the same command with --approve {fingerprint}"
        )
    elif choice not in (ANY, fingerprint):
        raise FedsimError(
            f"The study on offer has the fingerprint {fingerprint}, and --approve names another: its "
            "scenario, hospitals, keys or code differ. Compare it with the other hospitals first."
        )
    how = "at a terminal" if choice is None else f"by --approve {ANY if choice == ANY else 'FINGERPRINT'}"
    study.kept.remember_approval(study.proposal, how, account)


def show(study: Participation, tell: Callable[[str], None]) -> list[str]:
    proposal, details = study.proposal, study.folder / PROPOSAL_FILE
    store(details, proposal)
    arms = [f"{name}: {_arm_in_words(arm)}" for name, arm in proposal.arms.items()]
    sections = {
        f"The coordinator proposes the study '{proposal.scenario}' to {study.site}.": [],
        "It reads here:": _what_is_read(study),
        f"It trains, with the seeds {', '.join(map(str, proposal.seeds))}:": arms,
        "It sends:": _what_is_sent(study),
        "The other hospitals:": _the_others(proposal, study.site),
        f"Every setting is in {details}": [],
        f"Fingerprint: {proposal.fingerprint}": [
            "Compare it by phone with each other hospital, not through the coordinator."
        ],
    }
    account = []
    for heading, items in sections.items():
        account.append(printable(heading))
        for item in items:
            account += map(
                printable, textwrap.wrap(item, 100, initial_indent="  - ", subsequent_indent="    ")
            )
    tell("\n".join(account))
    return account


def _what_is_read(study: Participation) -> list[str]:
    source, task = (
        study.introduction.provenance.notes.get("data", "its data"),
        study.proposal.data.get("task"),
    )
    return [
        f"{study.stays:,} stays from {study.policy.data} ({source})",
        f"each stay's outcome{f', {task}' if task else ''}",
        f"the columns {', '.join(study.columns)}",
        f"the periods {', '.join(study.introduction.periods)}",
    ]


def _arm_in_words(arm: Arm) -> str:
    scope = "by this hospital alone" if arm.scope == "local" else f"by all together ({arm.strategy.name})"
    arrival = f"period by period ({arm.memory.name})" if arm.memory else "on all periods at once"
    return f"the model {arm.model.name}, {scope}, {arrival}"


def _what_is_sent(study: Participation) -> list[str]:
    proposal, min_cell = study.proposal, study.introduction.min_cell
    sent = [
        "the names of the features and periods, the data's source, and this machine's device and versions"
    ]
    sent.append("this hospital's number of training samples in each period, and roughly how many it tests on")
    if any(arm.memory and arm.memory.name == "replay" for arm in proposal.arms.values()):
        sent.append(
            "whether its generator for replay was updated, with the two mean likelihoods that decided it"
        )
    if any(arm.scope == "federated" for arm in proposal.arms.values()):
        sent.append(
            "model weights, counts and sums over patients, masked so that the coordinator sees only the "
            "hospitals' total. Trained weights can still carry traces of patients"
        )
    if clear := proposal.clear_arms:
        sent.append(
            f"for {', '.join(clear)}, this hospital's own weights WITHOUT a mask, as its policy allows"
        )
    sent.append("masked sums over test patients, which add up to the pooled scores")
    if study.policy.own_scores:
        sent.append(
            f"this hospital's own scores, such as its AUROC, given {min_cell} patients of each outcome"
        )
    kept = "" if study.policy.own_scores else ", no score of this hospital alone"
    return [*sent, f"no record, id or risk of a patient{kept}, and no model trained here alone"]


def _the_others(proposal: Proposal, site: str) -> list[str]:
    others, quorum = [name for name in proposal.keys if name != site], proposal.quorum
    if not others:
        return ["none, so no mask hides this hospital's part from the coordinator"]
    lines = [", ".join(others)]
    if len(proposal.keys) < _FEWEST_THAT_HIDE:
        lines.append("With two hospitals, each can work out the other's part from the total.")
    if quorum is not None and quorum < len(proposal.keys):
        exposure = {
            1: " A total may then be this hospital's part alone, which the coordinator sees.",
            2: " Each of those two can then work out the other's part.",
        }
        lines.append(
            f"The study goes on if {quorum} of the {len(proposal.keys)} answer.{exposure.get(quorum, '')}"
        )
    for name, arm in proposal.arms.items():
        chosen = len(arm.strategy.participants(list(proposal.keys), 0))
        if arm.scope == "federated" and chosen < len(proposal.keys):
            two = " Each can work out the other's part." if chosen < _FEWEST_THAT_HIDE else ""
            lines.append(f"In {name}, only {chosen} hospitals train in a round.{two}")
    return [
        *lines,
        "A total is over those that train in that period. If one does so alone, it is that one's own.",
    ]
