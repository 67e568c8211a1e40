"""Streams in processes of their own: signals, kills and a second writer."""

import signal
import subprocess

import pytest

from incdt_core.store.versions import ModelStore
from support import command, streams


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.slow
def test_a_signal_flushes_and_a_second_writer_is_refused(tmp_path, number):
    model, source = tmp_path / "model", tmp_path / "input"
    source.mkdir()
    arguments = [source, "--label", "label", "--model", model, "--publish-every", 3600]
    with streams.started(*arguments, stderr=subprocess.PIPE) as process:
        for first, count in ((0, 250), (250, 20)):
            streams.put(source / f"{first}.parquet", streams.rows(first, count))
            streams.wait_for(lambda goal=first + count: streams.live_status(model).get("rows") == goal, process)
        assert ModelStore(model).manifest().training.rows == 250
        assert "Another job" in command.refuse("stream", *arguments)
        assert "Another job" in command.refuse("train", source, "--label", "label", "--model", model)
        process.send_signal(number)
        assert process.wait(streams.PATIENCE_SECONDS) == 0
        assert b"Traceback" not in process.stderr.read()
    assert ModelStore(model).manifest().training.rows == 270


@pytest.mark.slow
def test_a_folder_stream_survives_kills(tmp_path):
    streams.survive_kills(streams.Folder(tmp_path / "input"), tmp_path, kills=3, shards=2)
