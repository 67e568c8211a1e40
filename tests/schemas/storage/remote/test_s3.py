"""A real S3 server: its settings, its oddities, and its faults, which a proxy on loopback injects."""

import concurrent.futures
import dataclasses
import datetime
import ipaddress
import itertools
import os
import random
import socket
import ssl
import subprocess
import sys
import traceback
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from incdt_schemas.errors import InputError
from incdt_schemas.sources.inputs import find_inputs
from incdt_schemas.storage import files
from incdt_schemas.storage.file_system import TransientStoreError
from incdt_schemas.storage.remote import schemes, services
from support.reading import read
from support.service_fixtures import file_system_flags
from support.stores import Answer, Proxy, serving

pytestmark = pytest.mark.s3

CONTENT = random.Random(0).randbytes(700_000)
BUSY = Answer(503, b"<Error><Code>SlowDown</Code></Error>")


@pytest.fixture(autouse=True)
def few_retries(s3, monkeypatch):
    monkeypatch.setitem(services.RETRIES, "max_retries", 2)
    monkeypatch.setattr("incdt_schemas.storage.remote.s3.FIRST_CONTACT_ATTEMPTS", 1)
    schemes._bucket.cache_clear()
    yield
    schemes._bucket.cache_clear()


@pytest.fixture
def proxy(s3):
    """While a test has it, `files` reaches the server through it."""
    proxy = Proxy(s3.port)
    with serving(proxy) as port, file_system_flags(dataclasses.replace(s3, port=port).flags):
        proxy.folder = f"s3://{s3.bucket}/{uuid.uuid4().hex}"
        yield proxy


@pytest.fixture
def boto(s3):
    import boto3

    keys = {"aws_access_key_id": s3.access_key, "aws_secret_access_key": s3.secret_key}
    return boto3.client("s3", endpoint_url=s3.endpoint, region_name="us-east-1", **keys)


def names(folder):
    return [files.relative(file.path, folder) for file in files.list_files(folder)]


def key_of(path):
    return path.split("/", 3)[3]


def test_a_range_is_one_request_for_its_own_bytes(proxy):
    files.write(f"{proxy.folder}/f", CONTENT)
    proxy.requests.clear()
    assert files.read(f"{proxy.folder}/f", 1000, 64) == CONTENT[1000:1064]
    assert [request.headers["range"] for request in proxy.requests] == ["bytes=1000-1063"]


def test_a_claim_whose_answer_was_lost_still_wins(proxy):
    puts = itertools.count()

    def lose_first_answer(request):
        answer = proxy.forward(request)
        return BUSY if request.method == "PUT" and not next(puts) else answer

    proxy.respond = lose_first_answer
    assert files.create_if_absent(f"{proxy.folder}/claim", b"same")
    assert not files.create_if_absent(f"{proxy.folder}/claim", b"same")


def test_a_claim_that_met_a_write_which_then_failed_wins(proxy):
    puts = itertools.count()
    proxy.respond = lambda request: (
        Answer(409) if request.method == "PUT" and not next(puts) else proxy.forward(request)
    )
    assert files.create_if_absent(f"{proxy.folder}/claim", b"mine")
    assert files.read(f"{proxy.folder}/claim") == b"mine"


def test_a_multipart_upload_is_whole_or_absent(s3, proxy, boto):
    content = CONTENT * 50
    files.write(f"{proxy.folder}/whole", content)
    assert files.checksum(f"{proxy.folder}/whole") == xxhash.xxh3_128_hexdigest(content)
    proxy.respond = lambda request: BUSY if "partNumber=3" in request.path else proxy.forward(request)
    with pytest.raises(TransientStoreError):
        files.write(f"{proxy.folder}/broken", content)
    assert names(proxy.folder) == ["whole"]
    assert not boto.list_multipart_uploads(Bucket=s3.bucket).get("Uploads")


def test_a_file_too_large_for_one_copy_is_renamed(s3_folder, monkeypatch):
    monkeypatch.setattr("incdt_schemas.storage.remote.buckets._MOST_COPIED_BYTES", 10)
    files.write(f"{s3_folder}/old", CONTENT)
    files.rename(f"{s3_folder}/old", f"{s3_folder}/new")
    assert (names(s3_folder), files.read(f"{s3_folder}/new")) == (["new"], CONTENT)


def test_a_folder_of_more_than_one_page(s3_folder):
    paths = [f"{s3_folder}/{number:04}" for number in range(1005)]
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda path: files.write(path, b"1"), paths))
    assert [file.path for file in files.list_files(s3_folder)] == paths
    assert [file.path for file in files.match(f"{s3_folder}/099*")] == paths[990:1000]
    files.remove_folder(s3_folder)
    assert files.list_files(s3_folder) == []


def test_the_marks_of_folders_are_no_files(s3, s3_folder, boto):
    for name in ["", "full/", "full/f", "empty.parquet/", "_SUCCESS"]:
        boto.put_object(Bucket=s3.bucket, Key=f"{key_of(s3_folder)}/{name}", Body=b"")
    assert names(s3_folder) == ["_SUCCESS", "full/f"]


def test_a_key_with_an_empty_folder_name_is_listed_and_read(proxy):
    """SeaweedFS tidies such keys, so the proxy puts the second slash back."""
    files.write(f"{proxy.folder}/a/f", b"1")

    def respond(request):
        answer = proxy.forward(request)
        is_listing = "list-type" in request.path
        return Answer(200, answer.body.replace(b"/a/f<", b"/a//f<")) if is_listing else answer

    proxy.respond = respond
    assert names(proxy.folder) == ["a//f"]
    assert files.read(f"{proxy.folder}/a//f") == b"1"


def test_a_reader_never_mixes_two_versions(s3_folder):
    files.write(f"{s3_folder}/f", CONTENT)
    with files.reading(f"{s3_folder}/f") as file:
        file.read(1)
        files.write(f"{s3_folder}/f", CONTENT[::-1])
        with pytest.raises(InputError, match="replaced"):
            file.read()


def test_a_busy_answer_and_a_body_that_breaks_off_are_retried(proxy):
    files.write(f"{proxy.folder}/f", CONTENT)
    attempts = itertools.count()

    def respond(request):
        answer, attempt = proxy.forward(request), next(attempts)
        return [BUSY, answer._replace(body=answer.body[:1000]), answer][min(attempt, 2)]

    proxy.respond = respond
    assert files.read(f"{proxy.folder}/f") == CONTENT


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_an_outage_at_any_request_is_never_bad_input(proxy, monkeypatch, name):
    monkeypatch.setitem(services.RETRIES, "max_retries", 0)
    table = pa.table({"a": range(100_000)})
    with files.writing(f"{proxy.folder}/{name}") as file:
        if name == "t.csv":
            file.write("\n".join(map(str, ["a", *range(100_000)])).encode())
        else:
            pq.write_table(table, file)
    for served in itertools.count():
        proxy.requests.clear()
        proxy.respond = lambda request, served=served: BUSY if len(proxy.requests) > served else proxy.forward(request)
        try:
            found = read(proxy.folder)
            break
        except TransientStoreError:
            pass
    assert served == len(proxy.requests) > 3
    assert found.table.equals(table)


def test_an_outage_does_not_hide_a_delta_log(proxy):
    files.write(f"{proxy.folder}/day=1/t.parquet", b"PAR1")
    proxy.respond = lambda request: BUSY if "_delta_log" in request.path else proxy.forward(request)
    with pytest.raises(TransientStoreError):
        find_inputs([f"{proxy.folder}/day=1"])


@pytest.mark.parametrize("operation", [files.exists, files.read, files.reading, files.list_files, files.match])
def test_a_missing_bucket_is_not_a_missing_file(s3_folder, operation):
    with pytest.raises(InputError, match=r"bucket of s3://no-such-bucket.* does not exist"):
        operation("s3://no-such-bucket/f")


def failure(server, operation, kind, message):
    with file_system_flags(server.flags), pytest.raises(kind, match=message) as caught:
        operation(f"s3://{server.bucket}/f")
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "operation", [files.exists, files.read, files.list_files, files.remove, lambda path: files.write(path, b"")]
)
def test_refused_keys_are_named_but_not_shown(s3, operation):
    server = dataclasses.replace(s3, secret_key=s3.secret_key[::-1])
    shown = failure(server, operation, InputError, "refused access.*--s3_access_key_id")
    assert server.secret_key not in shown and server.access_key not in shown


def test_a_dead_endpoint_is_named(s3):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        server = dataclasses.replace(s3, port=not_listening.getsockname()[1])
        message = f"Cannot reach S3 at 127.0.0.1:{server.port}"
        assert server.secret_key not in failure(server, files.exists, TransientStoreError, message)


def test_requests_are_signed_for_the_region_that_the_bucket_names(s3, proxy):
    def respond(request):
        is_about_bucket = request.path.strip("/") == s3.bucket
        return Answer(403, headers=(("x-amz-bucket-region", "eu-north-1"),)) if is_about_bucket else Answer(404)

    proxy.respond = respond
    assert not files.exists(f"{proxy.folder}/f")
    assert "/eu-north-1/s3/" in proxy.requests[-1].headers["authorization"]


@pytest.fixture
def aws_environment(monkeypatch, tmp_path):
    """Sets AWS's variables, with none of this machine's own, and no flags."""
    for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_EC2_METADATA_DISABLED"]:
        monkeypatch.delenv(name)

    def assign(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"AWS_{name}", str(value))

    assign(CONFIG_FILE=tmp_path / "config", SHARED_CREDENTIALS_FILE=tmp_path / "credentials")
    with file_system_flags([]):
        yield assign


def round_trip(s3):
    path = f"s3://{s3.bucket}/{uuid.uuid4().hex}"
    files.write(path, b"1")
    return files.read(path) == b"1"


def test_keys_and_endpoint_come_from_the_environment(s3, aws_environment):
    aws_environment(ENDPOINT_URL=s3.endpoint, ACCESS_KEY_ID=s3.access_key, SECRET_ACCESS_KEY=s3.secret_key)
    assert round_trip(s3)


def test_keys_and_endpoint_come_from_a_profile(s3, aws_environment, tmp_path):
    (tmp_path / "config").write_text(f"[profile lake]\nendpoint_url = {s3.endpoint}\nregion = eu-west-1\n")
    keys = f"aws_access_key_id = {s3.access_key}\naws_secret_access_key = {s3.secret_key}\n"
    (tmp_path / "credentials").write_text(f"[lake]\n{keys}")
    aws_environment(PROFILE="lake")
    assert round_trip(s3)


@pytest.mark.parametrize("variable", ["ENDPOINT_URL", "ENDPOINT_URL_S3"])
def test_flags_go_before_the_environment(s3, aws_environment, variable):
    with serving(lambda _: Answer(403)) as port, file_system_flags(s3.flags):
        aws_environment(ACCESS_KEY_ID="other", SECRET_ACCESS_KEY="other", SESSION_TOKEN="other", REGION="eu-west-1")
        aws_environment(**{variable: f"http://127.0.0.1:{port}"})
        assert round_trip(s3)


def test_no_keys_and_half_of_them_are_refused(s3, aws_environment):
    aws_environment(ENDPOINT_URL=s3.endpoint)
    with pytest.raises(InputError, match="no keys"):
        round_trip(s3)
    with file_system_flags(s3.flags[:2]), pytest.raises(InputError, match="give both"):
        round_trip(s3)


def test_a_private_certificate_is_trusted_only_when_it_is_named(s3, tmp_path):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=s3"),
        datetime.datetime.now(),
    )
    day = datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (tmp_path / "public.pem").write_bytes(certificate.public_bytes(pem))
    (tmp_path / "key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "public.pem", tmp_path / "key")
    with serving(Proxy(s3.port), tls) as port:
        flags = [*s3.flags, f"--s3_endpoint_url=https://127.0.0.1:{port}"]
        with file_system_flags([*flags, f"--s3_verify={tmp_path}/public.pem"]):
            assert round_trip(s3)
        with file_system_flags(flags), pytest.raises(TransientStoreError, match="SSLError"):
            round_trip(s3)


def test_a_forked_process_still_reads(s3, s3_folder):
    files.write(f"{s3_folder}/f", b"1")
    program = f"""
import os, signal, sys
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from incdt_schemas.storage import files
FileSystems.set_options(PipelineOptions(sys.argv[1:]))
files.read("{s3_folder}/f")
if not os.fork():
    signal.alarm(60)
    os.write(1, files.read("{s3_folder}/f"))
    os._exit(0)
os.wait()
"""
    assert subprocess.run([sys.executable, "-c", program, *s3.flags], capture_output=True).stdout == b"1"
