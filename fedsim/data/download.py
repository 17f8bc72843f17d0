"""Downloads PhysioNet's open data sets, and checks them against the publisher's checksums."""

import hashlib
import re
import tarfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from pathlib import Path, PurePosixPath
from urllib.error import HTTPError, URLError
from urllib.parse import quote
from urllib.request import urlopen

from fedsim.core.errors import FedsimError
from fedsim.core.settings import find_spelling, not_one_of
from fedsim.core.storage import PARTIAL_SUFFIX, new_folder
from fedsim.data.reading.header import damaged

PHYSIONET = "https://physionet.org/files"
_CHECKSUMS = "SHA256SUMS.txt"
_CONNECTIONS = 4
_ATTEMPTS = 3
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class OpenSet:
    """By default, every file that the checksums list. The challenges' lists leave the data out."""

    project: str
    files: tuple[str, ...] = ()
    record_folders: tuple[str, ...] = ()  # of .psv files, which their index pages name


OPEN = {
    "challenge-2012": OpenSet(
        "challenge-2012/1.0.0", files=("Outcomes-a.txt", "Outcomes-b.txt", "set-a.tar.gz", "set-b.tar.gz")
    ),
    "challenge-2019": OpenSet(
        "challenge-2019/1.0.0", record_folders=("training/training_setA", "training/training_setB")
    ),
    "eicu-demo": OpenSet("eicu-crd-demo/2.0.1"),
    "mimic-iii-demo": OpenSet("mimiciii-demo/1.4"),
    "mimic-iv-demo": OpenSet("mimic-iv-demo/2.2"),
    "mimic-iv-demo-meds": OpenSet("mimic-iv-demo-meds/0.0.1"),
}
CREDENTIALED = {"eicu": "eicu-crd", "mimic-iii": "mimiciii", "mimic-iv": "mimiciv"}
_SOURCE_NAMES = {"mimic3": "mimic-iii", "mimic4": "mimic-iv"}
_SOURCE_NAMES |= {"challenge2012": "challenge-2012", "challenge2019": "challenge-2019"}


@dataclass(frozen=True)
class Fetched:
    files: int
    verified: int


def fetch(typed: str, folder: Path, mirror: str, report: Callable[[int, int], None]) -> Fetched:
    """Keeps files that are already whole, so a second call resumes. `report` gets files done and in all."""
    data_set = _open_set(_SOURCE_NAMES.get(typed.lower(), typed))
    if not re.match(r"https?://\w", mirror):
        raise FedsimError(f"--mirror {mirror}: give an address that starts with https:// or http://.")
    base = f"{mirror.rstrip('/')}/{data_set.project}"
    names = [*data_set.files, *(name for at in data_set.record_folders for name in _records(base, at))]
    checksums = _checksums(base, required=not names)
    names = names or list(checksums)
    report(0, len(names))
    pool = ThreadPoolExecutor(_CONNECTIONS)
    try:
        downloads = pool.map(lambda name: _download(base, name, folder, checksums.get(name)), names)
        for done, _ in enumerate(downloads, 1):
            report(done, len(names))
    finally:
        pool.shutdown(cancel_futures=True)
    for name in data_set.files:
        if name.endswith(".tar.gz"):
            _unpack(folder / name, folder / name.removesuffix(".tar.gz"))
    return Fetched(len(names), sum(name in checksums for name in names))


def _open_set(typed: str) -> OpenSet:
    if name := find_spelling(typed, CREDENTIALED):
        raise FedsimError(
            f"{name} needs PhysioNet credentials, so fedsim does not fetch it. Get your account "
            "credentialed, complete the required training, and sign the data use agreement at "
            f"https://physionet.org/content/{CREDENTIALED[name]}/ . Then download it there and give "
            f"its folder with --data. To try fedsim now, fetch {name}-demo."
        )
    if name := find_spelling(typed, OPEN):
        return OPEN[name]
    raise FedsimError(not_one_of("data set", typed, [*OPEN, *CREDENTIALED]))


class _NotFoundError(FedsimError):
    pass


@contextmanager
def _opened(address: str) -> Iterator[HTTPResponse]:
    try:
        with urlopen(address, timeout=_TIMEOUT_SECONDS) as response:
            yield response
    except HTTPError as error:
        kind = _NotFoundError if error.code == 404 else FedsimError
        raise kind(
            f"{address}: the server answered {error.code}. Try again later, or use --mirror."
        ) from None
    except (URLError, HTTPException, ConnectionError, TimeoutError) as error:
        cause = getattr(error, "reason", error)
        raise FedsimError(f"{address}: {cause}. Check the connection, then run the command again.") from None


def _text(address: str) -> str:
    with _opened(address) as response:
        return response.read().decode(errors="replace")


def _checksums(base: str, required: bool) -> dict[str, str]:
    address = f"{base}/{_CHECKSUMS}"
    try:
        lines = re.findall(r"^([0-9a-f]{64}) [ *]?(.+?)\r?$", _text(address), re.MULTILINE)
    except _NotFoundError:
        if required:
            raise
        return {}
    if required and not lines:
        raise FedsimError(f"{address} is not a list of checksums. Try again later, or use --mirror.")
    for _, name in lines:
        if PurePosixPath(name).is_absolute() or ".." in name or "\\" in name:
            raise FedsimError(f"{address} names {name!r:.80}, which is outside the data set. Use --mirror.")
    return {name: digest for digest, name in lines}


def _records(base: str, folder: str) -> list[str]:
    names = sorted(set(re.findall(r'href="(\w+\.psv)"', _text(f"{base}/{folder}/"))))
    if not names:
        raise FedsimError(f"{base}/{folder}/ lists no record. Try again later, or use --mirror.")
    return [f"{folder}/{name}" for name in names]


def _is_intact(path: Path, checksum: str | None) -> bool:
    with path.open("rb") as file:
        return checksum in (None, hashlib.file_digest(file, "sha256").hexdigest())


def _download(base: str, name: str, folder: Path, checksum: str | None) -> None:
    target = folder / name
    if target.exists():
        if _is_intact(target, checksum):
            return
        raise FedsimError(f"{target} is there already and is not the publisher's file. Move it away.")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}{PARTIAL_SUFFIX}")
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            _copy(f"{base}/{quote(name)}", partial, checksum)
            partial.replace(target)
            return
        except FedsimError:
            if not attempts_left:
                raise
        finally:
            partial.unlink(missing_ok=True)


def _copy(address: str, path: Path, checksum: str | None) -> None:
    with _opened(address) as response, path.open("wb") as file:
        while block := response.read(1 << 20):
            file.write(block)
        if response.length:
            raise FedsimError(f"{address} was cut short. Run the command again.")
    if not _is_intact(path, checksum):
        raise FedsimError(f"{address} fails the publisher's checksum, and was not kept. Try again later.")


def _unpack(archive: Path, folder: Path) -> None:
    """Takes the records alone, by their bare names, so that nothing lands outside the folder."""
    if folder.exists():
        return
    try:
        with new_folder(folder) as partial, tarfile.open(archive) as members:
            for member in members:
                name = PurePosixPath(member.name).name
                if (
                    member.isfile()
                    and re.fullmatch(r"\d+\.txt", name)
                    and (file := members.extractfile(member))
                ):
                    (partial / name).write_bytes(file.read())
    except (tarfile.TarError, EOFError):
        archive.unlink()
        raise damaged(archive) from None
