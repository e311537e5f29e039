# PyPI's torch brings its own CUDA libraries, so one image serves CPU and GPU workers.
FROM python:3.12-slim

COPY pyproject.toml README.md LICENSE /source/
COPY depthtrials /source/depthtrials
RUN pip install --no-cache-dir "/source[postgres]" && useradd --create-home --uid 1000 depthtrials

USER depthtrials
WORKDIR /work
CMD ["depthtrials", "--help"]
