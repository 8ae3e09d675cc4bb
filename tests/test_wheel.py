"""Tests of the built wheel, run from a directory that has modules named like our packages.

The wheel uses this environment's libraries. test_imports.py checks that it declares each of them.
"""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import httpx2
import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]
AL_LOOP = [sys.executable, "-m", "al_loop"]  # Unlike the script, it can see the user's modules.


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(directory), versions=["standard"])
    with ZipFile(wheel) as archive:
        archive.extractall(directory / "site")
    return directory / "site"


def test_wheel_contains_exactly_the_package(site):
    def list_files(root):
        paths = (root / "al_loop").rglob("*.*")
        return {path.relative_to(root) for path in paths if path.suffix != ".pyc"}

    assert list_files(site) == list_files(ROOT)
    package, dist_info = sorted(site.iterdir())
    assert package.name == "al_loop"
    assert "al-loop = al_loop.cli.main:main" in (dist_info / "entry_points.txt").read_text()
    assert (dist_info / "licenses" / "LICENSE").exists()


def test_wheel_runs_demo_report_and_review_page(site, tmp_path, monkeypatch, tiny_encoder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(site))
    for name in ("model.py", "oracle.py", "db/__init__.py", "prompts/__init__.py"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("raise SystemExit('This module belongs to the user.')")
    print_location = [sys.executable, "-c", "import al_loop; print(al_loop.__file__)"]
    assert Path(os.fsdecode(subprocess.check_output(print_location))).is_relative_to(site)

    demo = ["run", "--rounds", "1", "--epochs", "2", "--encoder", tiny_encoder]
    assert b"Round 1" in subprocess.check_output([*AL_LOOP, *demo])
    assert "<svg" in Path("runs/demo/report.html").read_text("utf-8")

    review = [*AL_LOOP, "review", "runs/demo", "--port", "0"]
    with subprocess.Popen(review, stdout=subprocess.PIPE, text=True) as server:
        try:
            link = re.search(r"http://\S+", server.stdout.readline())[0]
            with httpx2.Client(base_url=link, trust_env=False, timeout=30) as page:
                assert "main.js" in page.get("/").text
                assert page.post("/api/queue/next", json={"reviewer": "Kim"}).json()["card"]
        finally:
            server.send_signal(signal.SIGINT)
