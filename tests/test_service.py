"""examples/service.py on loopback, with no more than the guide's short install."""

import http.client
import json
import re
import subprocess

import numpy as np

from incdt_core import TreeClassifier, load_model
from incdt_core.exports.mlflow_model import SCORING_PACKAGES
from support.bare import bare_python, linked_code
from support.days import replaced
from support.mixed import mixed
from support.shared_data import REPOSITORY


def test_the_example_serves_each_current_version_without_beam_pandas_or_scikit_learn(tmp_path):
    assert f"pip install {' '.join(SCORING_PACKAGES)}\n" in (REPOSITORY / "docs/guides/serving.md").read_text()
    python = bare_python(tmp_path / "bare", SCORING_PACKAGES, linked_code(tmp_path / "code"))
    absent = "import importlib.util as u; assert not any(map(u.find_spec, ['apache_beam', 'pandas', 'sklearn']))"
    subprocess.run([python, "-I", "-c", absent], check=True)

    table, folder = mixed(2000), tmp_path / "model"
    table = replaced(table, "z", np.datetime64("2026-01-01") + table["z"].to_numpy())
    rows = json.loads(json.dumps(table[:5].to_pylist(), default=str))
    rows += [rows[0] | {"plan": " plan 2", "z": "31 Jan 2026", "x": "1e-3", "town": 2**70}, dict.fromkeys(rows[0])]
    TreeClassifier().fit(table, "label").save(folder)
    command = [python, "-I", REPOSITORY / "examples/service.py", folder, "--port=0", "--refresh-seconds=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:

        def post(body):
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("POST", "/", body)
            with connection.getresponse() as response:
                return response.status, json.load(response)

        def assert_serves(version):
            model = load_model(folder, version)
            for row in rows:
                scores = {str(name): score for name, score in model.predict_proba_one(row).items()}
                expected = {"version": version, "prediction": model.predict_one(row), "probabilities": scores}
                assert post(json.dumps(row)) == (200, expected)

        try:
            port = int(re.search(r"\d+", service.stdout.readline())[0])
            assert_serves(1)
            TreeClassifier("boosted", max_trees=20).fit(table, "label").save(folder)
            # The old version answers while the new one's kernel compiles.
            while post(json.dumps(rows[0]))[1]["version"] == 1:
                assert service.poll() is None
            assert_serves(2)
            for body, cause in (("{", "Expecting"), ("[1]", "dictionary"), ('{"X": 1}', "no key")):
                status, answer = post(body)
                assert status == 400
                assert cause in answer["error"]
        finally:
            service.kill()
