# From the repository's root: docker build -f deploy/Dockerfile -t dalgo .
FROM python:3.15-slim AS base

# Kernels are compiled for a class of processors, since the machine that builds is not the one that runs.
FROM base AS cpu-amd64
ARG CPU_NAME=x86-64-v3
ARG CPU_FEATURES=+avx2,+fma
ENV NUMBA_CPU_NAME=$CPU_NAME NUMBA_CPU_FEATURES=$CPU_FEATURES

FROM base AS cpu-arm64
ENV NUMBA_CPU_NAME=generic

FROM cpu-$TARGETARCH
ENV PATH=/opt/dalgo/bin:$PATH NUMBA_CACHE_DIR=/opt/dalgo/kernels
COPY . /opt/source
RUN python -m venv /opt/dalgo \
    && pip install --no-cache-dir -c /opt/source/requirements.lock "/opt/source[s3]"
RUN dalgo compile
COPY deploy/dask.yaml /opt/dalgo/etc/dask/dalgo.yaml

# All that a container writes, but for outputs and state. Any user may, as Compose runs as the files' owner.
RUN install -d -m 1777 /scratch
ENV HOME=/scratch TMPDIR=/scratch
VOLUME /scratch
WORKDIR /scratch
USER 10001:10001
CMD ["dalgo", "--help"]
