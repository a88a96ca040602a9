# The sidecar, and the installer of the probe. It holds no torch and no CUDA: those are the workload's own.
ARG BASE=python:3.12-slim-bookworm

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml README.md ./
COPY daemon daemon
RUN python3 -m venv /opt/allocwatch \
 && /opt/allocwatch/bin/pip install --no-cache-dir . \
 && /opt/allocwatch/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
LABEL org.opencontainers.image.title="allocwatch" \
      org.opencontainers.image.description="Where a PyTorch job's GPU memory is, who holds it, and why it ran out"
COPY --from=build /opt/allocwatch /opt/allocwatch
# The only place it writes to, so the root filesystem can be read-only.
RUN install -d -o 65532 -g 65532 /run/allocwatch
VOLUME /run/allocwatch
ENV PATH=/opt/allocwatch/bin:$PATH \
    PYTHONDONTWRITEBYTECODE=1 \
    PYTHONUNBUFFERED=1 \
    ALLOCWATCH_DIR=/run/allocwatch \
    ALLOCWATCH_HOST=0.0.0.0
# A number, because the kubelet cannot check runAsNonRoot against a name.
USER 65532:65532
EXPOSE 19617
ENTRYPOINT ["allocwatch"]
CMD ["serve"]
