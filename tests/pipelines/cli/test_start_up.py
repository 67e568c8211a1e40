"""What a command leaves unloaded, and that it is there when it is needed."""

import subprocess
import sys

PROGRAM = """
import sys
from incdt_pipelines.cli.start_up import importing
with importing():
    import incdt_pipelines.jobs.train
unused = {"boto3", "httplib2", "pymongo", "rich", "apache_beam.ml", "incdt_transforms.stream"}
print(sorted(unused & sys.modules.keys()))
from apache_beam.internal import http_client
import httplib2
print(type(http_client.get_new_http()) is httplib2.Http)
"""


def test_training_loads_no_connector_and_beam_still_finds_one_that_it_needs():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) == "[]\nTrue\n"
