# Built from the root of the repository. It begins as api/Dockerfile does, so that the two share their layers.
ARG PYTHON_IMAGE=python:3.11-slim
FROM ${PYTHON_IMAGE}
ARG PIP_INDEX_URL
WORKDIR /src

# ca-certificates.crt is optional: see docs/deployment.md.
COPY requirements.txt ca-certificates.cr[t] ./
RUN if [ -f ca-certificates.crt ]; then export SSL_CERT_FILE=/src/ca-certificates.crt; fi; \
    env ${SSL_CERT_FILE:+PIP_CERT=$SSL_CERT_FILE} python -m pip install --no-cache-dir --require-hashes -r requirements.txt
COPY . .
# A new volume takes its owner from the folder that it covers.
RUN if [ -f ca-certificates.crt ]; then export SSL_CERT_FILE=/src/ca-certificates.crt; fi; \
    env ${SSL_CERT_FILE:+PIP_CERT=$SSL_CERT_FILE} python -m pip install --no-cache-dir --no-deps . \
    && install -d -o 10001 -g 10001 /data /blobs /tools

WORKDIR /data
ENV HOME=/data TFFARM_DATA_DIR=/data/farm TFFARM_TOOLS_DIR=/tools TFFARM_STORAGE_URL=file:///blobs TFFARM_LOG_FORMAT=json

ENV TFFARM_SANDBOX=docker
HEALTHCHECK --interval=5s --timeout=15s --start-period=300s \
    CMD ["python", "/src/worker/entrypoint.py", "python", "-c", \
         "import os, time; assert time.time() - os.path.getmtime('/data/farm/scratch/heartbeat') < 30"]
ENTRYPOINT ["python", "/src/worker/entrypoint.py"]
CMD ["tffarm", "worker"]
