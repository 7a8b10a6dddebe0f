# From the repository's root: docker build --file deploy/Dockerfile --tag voxlex .
FROM python:3.12-slim

COPY pyproject.toml constraints.txt README.md /source/
COPY catalog /source/catalog
COPY platform /source/platform
COPY jobs /source/jobs
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[all]"

# Dask reads /etc/dask by itself.
COPY deploy/dask.yaml /etc/dask/dask.yaml
# The image runs as any user, whose home may not exist.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
ENV OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 MKL_NUM_THREADS=1
USER 1000:1000
WORKDIR /tmp
CMD ["voxlex", "--help"]
