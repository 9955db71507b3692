# Built from the root of the repository. It begins as worker/Dockerfile does, so that the two share their layers.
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

USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=5s --timeout=15s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); assert c.getresponse().status == 200"]
CMD ["tffarm", "serve", "--no-worker", "--host", "0.0.0.0"]
