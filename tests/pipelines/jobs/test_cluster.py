"""A standalone Flink with two task managers: on loopback, and on several hosts that share no folder."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
import pytest

import services
from incdt_pipelines.jobs.runner import Runner
from incdt_transforms.stages.placement import Placement, place_of
from services.hosts import in_private_network
from services.processes import SCRIPTS
from support import clusters, command, streams
from support.service_fixtures import installed, listening_hosts, missing_fails_in_ci

pytestmark = pytest.mark.flink


def test_keys_spread_evenly_nothing_leaves_loopback_and_ctrl_c_cancels_the_job(tmp_path):
    with installed(services.flink_cluster()) as cluster:

        def note(key, _):
            (tmp_path / f"{place_of(key)}.slot").write_text(str(os.getpid()))

        def build(pipeline):
            keys = list(map(Placement.of(pipeline).key, range(16)))
            keyed = (
                pipeline
                | beam.Impulse()
                | beam.FlatMap(lambda _: [(key, 0) for key in keys]).with_output_types(tuple[int, int])
            )
            _ = keyed | beam.GroupByKey() | beam.MapTuple(note)

        Runner(cluster.flags).run(build)
        workers = [(tmp_path / f"{place}.slot").read_text() for place in range(16)]
        assert workers == workers[:2] * 8 and workers[0] != workers[1]

        clusters.put_table(tmp_path / "table", 0, 4000)
        arguments = [*clusters.training(tmp_path / "table", tmp_path / "model", 4000, 8), "--", *cluster.flags]
        with subprocess.Popen(command.command_line(*arguments), stderr=subprocess.PIPE, text=True) as launcher:
            streams.wait_for(lambda: list(tmp_path.glob("model.private/_work/*/records/survey.json")), launcher)
            hosts = listening_hosts()
            launcher.send_signal(signal.SIGINT)
            said = launcher.communicate(timeout=streams.PATIENCE_SECONDS)[1]
        newest = max(cluster.ask("jobs/overview")["jobs"], key=lambda job: job["start-time"])
        assert (launcher.returncode, newest["state"], hosts) == (1, "CANCELED", {"127.0.0.1"})
        assert f"Started the job {newest['name']}." in said


@pytest.mark.kafka
@pytest.mark.s3
def test_training_and_a_stream_across_hosts_outlast_their_failures(no_instance_metadata):
    with missing_fails_in_ci():
        program = in_private_network([sys.executable, "-m", "support.clusters"])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(SCRIPTS), str(Path(clusters.__file__).parents[1])])}
    finished = subprocess.run(program, capture_output=True, text=True, env=environment, timeout=1200)
    with missing_fails_in_ci():
        if "NotInstalledError" in finished.stderr or "ModuleNotFoundError" in finished.stderr:
            raise services.NotInstalledError(finished.stderr.splitlines()[-1])
    assert finished.returncode == 0, finished.stderr
    found = json.loads(finished.stdout)
    assert found["train"] == {"fingerprint": clusters.local_fingerprint(40_000, 5), "rows counted": 40_000}
    assert found["stream"]["predictions"] == found["stream"]["rows sent"] >= 10_000
