"""Runs the manual's examples, and follows its links. support/manual.py says how a page marks its blocks.

`REWRITE_DOCS=1 ./run_local.sh --test tests/test_docs.py -m "" -n 0` writes the shown outputs afresh.
"""

import contextlib
import http.client
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from incdt_pipelines.cli.app import app_of
from incdt_pipelines.jobs.beam_flags import parse_flags
from support import manual
from support.command import succeed
from support.manual import DOCS, PAGES, README
from support.shared_data import REPOSITORY

TUTORIAL = DOCS / "tutorial.md"
WITH_EXAMPLES = [
    page for page in PAGES if page not in (README, TUTORIAL) and any(block.is_run for block in manual.blocks_of(page))
]
# The other pages are slow together, which keeps the everyday suite short.
EVERYDAY = [DOCS / f"guides/{name}.md" for name in ("export", "reading-models", "retraining", "streams")]
SOURCE_FOLDERS = ["benchmarks", "deploy", "examples", "incdt_core", "pipelines", "schemas", "scripts", "transforms"]


def name_of(page):
    return str(page.relative_to(REPOSITORY))


@pytest.fixture(scope="module")
def after_the_tutorial(tmp_path_factory):
    """The folder that the tutorial leaves, which the other pages take as given."""
    folder = tmp_path_factory.mktemp("tutorial")
    with contextlib.chdir(folder):
        assert not manual.follow(TUTORIAL)
    return folder


def follow_in_copies(pages, start, tmp_path):
    lacking = set()
    for number, page in enumerate(pages):
        with contextlib.chdir(shutil.copytree(start, tmp_path / str(number))):
            lacking |= manual.follow(page)
    if lacking:
        pytest.skip(f"the rest ran, but a block needs {', '.join(sorted(lacking))}")


def test_the_tutorial_ends_with_a_retrained_model_and_its_query(after_the_tutorial):
    assert ">quarantined<" in (after_the_tutorial / "churn.html").read_text()
    assert succeed("describe", "--model", after_the_tutorial / "churn")["rows"] == 80_000
    assert "version 4" in (after_the_tutorial / "churn.sql").read_text()


@pytest.mark.slow
def test_the_tutorials_service_answers_as_shown_and_follows_the_nightly_script(after_the_tutorial, tmp_path):
    folder = shutil.copytree(after_the_tutorial, tmp_path / "work")
    shutil.copy(REPOSITORY / "examples/service.py", folder)
    (folder / "nightly.sh").write_text(re.search(r"```bash\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)[1])
    serving, another_night = (block for block in manual.blocks_of(TUTORIAL) if not block.is_run)
    start, curl = map(manual.words_of, serving.commands)
    request = (folder / curl[-1].removeprefix("@")).read_text()
    # Any free port, and no minute to wait.
    command = [sys.executable, *start[1:-1], "--port=0", "--refresh-seconds=0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as service:

        def answer():
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("POST", "/", request)
                return connection.getresponse().read().decode()

        try:
            port = int(service.stdout.readline().removeprefix("Listening on port "))
            assert re.sub(r"0\.\d+", "...", answer()) == serving.code.splitlines()[-1]
            path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            subprocess.run(["sh", "-ec", another_night.code], cwd=folder, env=os.environ | {"PATH": path}, check=True)
            # The old version answers until the new one has been read.
            while (version := json.loads(answer())["version"]) == 4:
                assert succeed("describe", "--model", folder / "churn")["version"] == 5
            assert version == 5
        finally:
            service.kill()


@pytest.mark.parametrize("page", EVERYDAY, ids=name_of)
def test_a_pages_examples_run_in_order(page, after_the_tutorial, tmp_path):
    follow_in_copies([page], after_the_tutorial, tmp_path)


# One test for all, since CI runs only the first case of a slow test.
@pytest.mark.slow
def test_the_other_pages_examples_run_in_order(after_the_tutorial, tmp_path):
    follow_in_copies([page for page in WITH_EXAMPLES if page not in EVERYDAY], after_the_tutorial, tmp_path)


@pytest.mark.slow
def test_the_readmes_command_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = (REPOSITORY / "run_local.sh").read_text()
    for making in re.findall(r'" (generate .*)', script):
        succeed(*making.split())
    (shown,) = [block for block in manual.blocks_of(README) if block.is_run]
    assert shown.commands[0].removeprefix("incdt ") in script
    manual.follow(README)


def test_every_guide_has_an_example():
    assert all(map(manual.blocks_of, DOCS.glob("guides/*.md")))


def test_the_blocks_that_are_not_run_can_be_parsed(untouched_gcs):
    commands, parsed = typer.main.get_command(app_of()).commands, 0
    for block in (block for page in PAGES for block in manual.blocks_of(page)):
        if block.language == "python":
            block.compiled()
        for program, *words in map(manual.words_of, block.commands):
            if program == "incdt":
                cut = words.index("--") if "--" in words else len(words)
                commands[words[0]].make_context(words[0], words[1:cut])
                if flags := words[cut + 1 :]:
                    parse_flags(flags)
                parsed += not block.is_run
    assert parsed >= 5


def test_every_link_leads_somewhere_and_the_index_has_every_page():
    broken = [
        f"{name_of(page)}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in manual.links_of(page)
        if not target.exists() or (anchor and anchor not in manual.anchors_of(target))
    ]
    assert broken == []
    index = DOCS / "README.md"
    assert set(PAGES) - {target for target, _ in manual.links_of(index)} == {README, index}


def test_every_page_that_the_source_names_exists():
    paths = (path for folder in SOURCE_FOLDERS for path in (REPOSITORY / folder).rglob("*"))
    texts = (path.read_text() for path in paths if path.suffix in (".py", ".sh", ".yaml"))
    named = {name for text in texts for name in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert named
    assert not [name for name in named if not (REPOSITORY / name).exists()]
