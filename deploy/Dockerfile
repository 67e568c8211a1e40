# A worker image for Flink and Dataflow. Build it from the repository's root:
#   docker build --file deploy/Dockerfile --tag incdt-worker .
# Python's minor version and Beam's version must be those of the machine that launches the job.
FROM apache/beam_python3.11_sdk:2.77.0

COPY constraints.txt pyproject.toml setup.py README.md /incdt/
COPY incdt_core /incdt/incdt_core
COPY pipelines /incdt/pipelines
COPY schemas /incdt/schemas
COPY transforms /incdt/transforms
RUN pip install --no-cache-dir --constraint /incdt/constraints.txt "/incdt[kafka,s3]"

# One small run fills the cache of compiled kernels. A worker with another processor compiles again.
ENV NUMBA_CACHE_DIR=/var/cache/numba
RUN incdt generate customers --rows 20000 --output /tmp/warm/rows \
    && incdt train /tmp/warm/rows --label label --id customer_id --model /tmp/warm/model \
        --set head_rows=10000 --validation /tmp/warm/rows \
    && rm -rf /tmp/warm
