import os

# Before timm is imported: no test may reach for weights, or for a storage that the user has set.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.pop("DEPTHTRIALS_STORAGE", None)

import json
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

PASSWORD = "hunter2-of-the-tests"


@pytest.fixture(scope="session")
def reference():
    folder = Path(__file__).parent / "reference"
    return {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}


@pytest.fixture(scope="session")
def real_data():
    if "DEPTHTRIALS_TEST_DATA" not in os.environ:
        pytest.skip("DEPTHTRIALS_TEST_DATA does not name the folder of real frames")
    return Path(os.environ["DEPTHTRIALS_TEST_DATA"])


def program(name, *elsewhere):
    """Its path. Without it the test is skipped, though never in CI."""
    if not (found := shutil.which(name) or next(iter(elsewhere), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return Path(found)


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="session")
def postgres_server():
    """A PostgreSQL of the tests' own, on loopback, far from UTC and with a password."""
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    programs = program("initdb", *debians).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as home:
        Path(home, "password").write_text(PASSWORD)
        if user:
            shutil.chown(home, user)

        def call(name, *arguments):
            command = [programs / name, "-D", "data", *arguments]
            subprocess.run(command, check=True, cwd=home, user=user, stdout=subprocess.DEVNULL)

        call(
            "initdb", "-U", "tester", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "-N"
        )
        options = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off -c timezone=Asia/Tokyo"
        call("pg_ctl", "-w", "-l", "log", "-o", options, "start")
        yield f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}"
        call("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty database."""
    import psycopg

    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(f"{postgres_server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres_server}/{name}"


@pytest.fixture(params=["sqlite", "postgres"])
def storage_url(request):
    return request.getfixturevalue("postgres") if request.param == "postgres" else None
