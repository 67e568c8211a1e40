# The image of the workers on Flink and Dataflow, and of the launcher. From the repository's root:
#   docker build --file deploy/Dockerfile --tag incdt-worker .
# Python's minor version and Beam's version must be those of the machine that launches the job.
FROM apache/beam_python3.11_sdk:2.77.0

COPY constraints.txt pyproject.toml setup.py README.md /incdt/
COPY incdt_core /incdt/incdt_core
COPY pipelines /incdt/pipelines
COPY schemas /incdt/schemas
COPY transforms /incdt/transforms
RUN pip install --no-cache-dir --constraint /incdt/constraints.txt "/incdt[avro,delta,duckdb,iceberg,kafka,postgresql,prometheus,s3]"

# Kernels are compiled for a family of processors, so that a node unlike the builder still finds them in the cache.
# x86-64-v3 needs AVX2. On ARM, pass --build-arg PROCESSOR=generic.
ARG PROCESSOR=x86-64-v3
ENV NUMBA_CACHE_DIR=/var/cache/numba NUMBA_CPU_NAME=$PROCESSOR NUMBA_CPU_FEATURES=""
# For other learners, pass --build-arg LEARNERS="hoeffding adaptive".
ARG LEARNERS="hoeffding boosted"
# incdt uses a cache only where it may write, and a pod may run as any user.
RUN incdt compile $(printf -- '--learner %s ' $LEARNERS) && chmod -R a+rwX /var/cache/numba
