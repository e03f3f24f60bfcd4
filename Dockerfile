# The CUDA flavour. NVIDIA's libraries come as wheels, and the driver comes from the host:
#   docker run --gpus all -v "$PWD:/data" -v vdrfreeze:/home/vdrfreeze vdrfreeze eval demo
FROM python:3.11-bookworm AS build
RUN pip install --no-cache-dir uv==0.13.15
WORKDIR /source
COPY pyproject.toml uv.lock README.md LICENSE ./
COPY vdrfreeze vdrfreeze
RUN UV_PROJECT_ENVIRONMENT=/opt/vdrfreeze \
    uv sync --locked --no-cache --no-default-groups --no-editable --extra cuda

FROM python:3.11-slim-bookworm
RUN useradd --create-home --uid 1000 vdrfreeze && install -d -o vdrfreeze /data
COPY --from=build /opt/vdrfreeze /opt/vdrfreeze
ENV PATH=/opt/vdrfreeze/bin:$PATH \
    VDRFREEZE_HOME=/home/vdrfreeze \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /data
ENTRYPOINT ["vdrfreeze"]
CMD ["--help"]
