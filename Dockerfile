FROM debian:trixie-slim AS base
# Mesa has the drivers for AMD, Intel and software rendering. NVIDIA's is mounted in, and needs libEGL and libXext.
# Debian's archive keeps only its current versions, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libegl1 libvulkan1 libxext6 mesa-vulkan-drivers python3 \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
# hadolint ignore=DL3008,DL3009
RUN apt-get update && apt-get install -y --no-install-recommends python3-pip
COPY . /source
RUN python3 -m venv --without-pip /opt/shaderserve \
    && pip --python /opt/shaderserve install --no-cache-dir --constraint /source/requirements.lock '/source[grpc,traces]'

FROM base
# /cache has Hub downloads and compiled shaders. Any user may write there, since some clusters choose their own.
RUN useradd --uid 10001 --home-dir /cache --no-create-home shaderserve \
    && install -d /models \
    && install -d -m 1777 /cache
COPY --from=build /opt/shaderserve /opt/shaderserve
ENV PATH=/opt/shaderserve/bin:$PATH \
    XDG_CACHE_HOME=/cache \
    NVIDIA_DRIVER_CAPABILITIES=graphics,utility \
    SHADERSERVE_HOST=0.0.0.0 \
    SHADERSERVE_MODELS=/models
USER 10001
EXPOSE 8000 8001
HEALTHCHECK --start-period=10m CMD ["python", "-c", \
    "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', os.getenv('SHADERSERVE_PORT', 8000)); c.request('GET', '/health/ready'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["shaderserve"]
CMD ["serve"]
