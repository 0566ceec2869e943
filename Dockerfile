FROM python:3.15-slim-trixie AS build
RUN python -m venv /opt/rapport
ENV PATH=/opt/rapport/bin:$PATH PIP_NO_CACHE_DIR=1
# PyPI's PyTorch is the CUDA build, whose libraries the last step adds.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# This comes first, so that a change to the source reuses the layer.
RUN pip install --no-deps --index-url "$TORCH_INDEX" torch==2.16.0
COPY . /source
# hadolint ignore=DL3013
RUN pip install "/source[s3]"

FROM python:3.15-slim-trixie
# Numba's threads need the system's OpenMP library.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 1000 rapport && install -d -o rapport -g rapport /data /models
COPY --from=build /opt/rapport /opt/rapport
ENV PATH=/opt/rapport/bin:$PATH PYTHONUNBUFFERED=1 RAPPORT_DATA_DIR=/data HF_HOME=/models \
    NUMBA_CACHE_DIR=/models/kernels
USER 1000
WORKDIR /home/rapport
VOLUME /data /models
EXPOSE 8000
# The first start downloads the model.
HEALTHCHECK --interval=10s --start-period=30m \
    CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:8000/readyz', trust_env=False).raise_for_status()"]
ENTRYPOINT ["rapport"]
CMD ["serve", "--host", "0.0.0.0"]
