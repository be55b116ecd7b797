# docker build --target bot|runner|gpu-runner .
#
# Build the runner images for your own use and do not publish them: they hold TensorRT, whose
# licence restricts redistribution. docs/operations.md says what the sandbox needs in a container.

FROM python:3.11-slim-bookworm AS base
ENV PATH=/opt/trtbot/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    TRTBOT_DATA_DIR=/var/lib/trtbot \
    TRTBOT_CACHE_DIR=/var/cache/trtbot
RUN useradd --uid 10001 --create-home trtbot \
    && install -d -o trtbot -g trtbot -m 700 "$TRTBOT_DATA_DIR" "$TRTBOT_CACHE_DIR"
ENTRYPOINT ["trtbot"]


FROM base AS source
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY bot bot
COPY ci ci
COPY runner runner
RUN python -m venv /opt/trtbot


FROM source AS bot-install
RUN sed -i '/^ *# Model libraries$/,/^]/{/^]/!d}' pyproject.toml \
    && pip install --no-cache-dir --constraint constraints.txt '.[postgres]'


FROM source AS runner-install
RUN pip install --no-cache-dir --constraint constraints.txt .


FROM runner-install AS gpu-runner-install
# Set this to the version that you deploy on. The ort-tensorrt backend needs a 10.x.
ARG TENSORRT_VERSION=10.*
RUN pip install --no-cache-dir --constraint constraints.txt \
    'onnxruntime-gpu[cuda,cudnn]' "tensorrt==$TENSORRT_VERSION"


FROM base AS runner-base
# Debian keeps only the newest build of each package, so a pinned version would soon vanish.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap ca-certificates git git-lfs \
    && rm -rf /var/lib/apt/lists/*
USER 10001
CMD ["runner"]


FROM runner-base AS runner
COPY --from=runner-install /opt/trtbot /opt/trtbot


FROM runner-base AS gpu-runner
COPY --from=gpu-runner-install /opt/trtbot /opt/trtbot
# The container toolkit supplies the driver. CUDA, cuDNN and TensorRT come from their wheels.
ARG SITE=/opt/trtbot/lib/python3.11/site-packages
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=$SITE/nvidia/cu13/lib:$SITE/nvidia/cudnn/lib:$SITE/tensorrt_libs


FROM base AS bot
COPY --from=bot-install /opt/trtbot /opt/trtbot
ENV TRTBOT_BIND=0.0.0.0:8080
USER 10001
EXPOSE 8080
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz')"]
CMD ["serve"]
