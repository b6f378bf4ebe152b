# From the root of the repository: docker build -f deploy/Dockerfile -t dtucker .
FROM python:3.12-slim

COPY pyproject.toml README.md /src/
COPY dtucker /src/dtucker
RUN pip install --no-cache-dir "/src[s3]" && rm -r /src && useradd --create-home --uid 1000 dtucker

# Dask's own trim threshold makes every chunk fault in fresh pages, which halves the speed of reads.
ENV MALLOC_TRIM_THRESHOLD_=67108864 \
    MALLOC_MMAP_THRESHOLD_=33554432 \
    DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES=10 \
    NUMBA_CACHE_DIR=/tmp/numba

USER 1000
WORKDIR /home/dtucker
CMD ["dtucker", "--help"]
