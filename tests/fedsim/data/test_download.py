"""Against a server on loopback. Nothing here contacts PhysioNet."""

import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from fedsim.cli import main

DEMO = "/mimic-iv-demo/2.2/"
TABLES = {"LICENSE.txt": b"terms", "hosp/patients.csv.gz": b"x" * 3_000_000}


def checksums(files):
    return "".join(
        f"{hashlib.sha256(content).hexdigest()} {name}\n" for name, content in files.items()
    ).encode()


@pytest.fixture
def server(tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests.append(self.path)
            if self.path not in served.files:
                self.send_error(404)
                return
            content = served.files[self.path]
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:-1] if self.path in served.cut_short else content)

        def log_message(self, *_):
            pass

    def fetch(name):
        mirror = f"http://127.0.0.1:{served.server_port}"
        return CliRunner().invoke(main, ["data", "fetch", name, str(served.folder), "--mirror", mirror])

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.files = {DEMO + name: content for name, content in TABLES.items()}
        served.files[DEMO + "SHA256SUMS.txt"] = checksums(TABLES)
        served.requests, served.cut_short, served.fetch, served.folder = [], set(), fetch, tmp_path / "out"
        served.saved = lambda: {
            path.relative_to(served.folder).as_posix(): path.read_bytes()
            for path in served.folder.rglob("*")
            if path.is_file()
        }
        threading.Thread(target=served.serve_forever, args=[0.01], daemon=True).start()
        yield served
        served.shutdown()


def test_an_interrupted_download_keeps_nothing_partial_and_resumes(server):
    server.cut_short.add(DEMO + "hosp/patients.csv.gz")
    failed = server.fetch("mimic-iv-demo")
    assert (failed.exit_code, list(server.saved())) == (1, ["LICENSE.txt"])
    assert "patients.csv.gz was cut short" in failed.output
    server.cut_short.clear()
    assert "2 match the publisher's checksums." in server.fetch("mimic-iv-demo").output
    assert server.saved() == TABLES
    assert server.requests.count(DEMO + "LICENSE.txt") == 1


def test_a_file_that_fails_its_checksum_is_not_kept(server):
    server.files[DEMO + "LICENSE.txt"] = b"other"
    result = server.fetch("mimic-iv-demo")
    assert result.exit_code == 1
    assert "LICENSE.txt fails the publisher's checksum" in result.output
    assert "LICENSE.txt" not in server.saved()


def test_a_users_file_is_not_overwritten(server):
    server.folder.mkdir()
    (server.folder / "LICENSE.txt").write_bytes(b"mine")
    assert "is not the publisher's file" in server.fetch("mimic-iv-demo").output
    assert server.saved()["LICENSE.txt"] == b"mine"


def test_a_name_outside_the_folder_is_refused(server):
    server.files[DEMO + "SHA256SUMS.txt"] = checksums({"../beside.txt": b""})
    assert "outside the data set" in server.fetch("mimic-iv-demo").output
    assert server.requests == [DEMO + "SHA256SUMS.txt"]


def test_challenge_2012_is_unpacked_and_what_has_no_checksum_is_said(server):
    base = "/challenge-2012/1.0.0/"
    for name in "ab":
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            member = tarfile.TarInfo(f"set-{name}/1.txt")
            member.size = 1
            archive.addfile(member, io.BytesIO(name.encode()))
        server.files |= {f"{base}set-{name}.tar.gz": packed.getvalue(), f"{base}Outcomes-{name}.txt": b"ids"}
    server.files[base + "SHA256SUMS.txt"] = checksums({"Outcomes-a.txt": b"ids", "Outcomes-c.txt": b""})
    assert (
        "1 match the publisher's checksums; for 3 it publishes none" in server.fetch("challenge2012").output
    )
    assert [server.saved()[f"set-{name}/1.txt"] for name in "ab"] == [b"a", b"b"]
    assert not [path for path in server.requests if "-c." in path]


def test_challenge_2019_follows_the_index_pages(server):
    for name in "AB":
        folder = f"/challenge-2019/1.0.0/training/training_set{name}/"
        index = f'<a href="../">..</a><a href="p{name}.psv">p{name}.psv</a>'
        server.files |= {folder: index.encode(), f"{folder}p{name}.psv": b"HR"}
    assert server.fetch("challenge-2019").exit_code == 0
    assert server.saved() == {f"training/training_set{name}/p{name}.psv": b"HR" for name in "AB"}


@pytest.mark.parametrize(
    ("name", "message", "requests"),
    [
        ("mimic-iv", "sign the data use agreement at https://physionet.org/content/mimiciv/", 0),
        ("eicu-dem", "Did you mean 'eicu-demo'?", 0),
        ("eicu-demo", "SHA256SUMS.txt: the server answered 404", 1),
    ],
)
def test_what_cannot_be_fetched_gets_one_line(server, name, message, requests):
    result = server.fetch(name)
    assert (result.exit_code, len(result.output.splitlines()), len(server.requests)) == (1, 1, requests)
    assert message in result.output
