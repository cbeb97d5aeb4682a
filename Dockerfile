FROM python:3.13-slim-trixie AS build
RUN python -m venv /opt/shaderserve
COPY . /source
RUN /opt/shaderserve/bin/pip install --no-cache-dir --constraint /source/requirements.lock /source

FROM python:3.13-slim-trixie
# Mesa has the drivers for AMD, Intel and software rendering. NVIDIA's is mounted in, and needs the EGL loader.
RUN apt-get update \
    && apt-get install -y --no-install-recommends mesa-vulkan-drivers libvulkan1 libegl1 libxext6 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 shaderserve \
    && mkdir /models
COPY --from=build /opt/shaderserve /opt/shaderserve
ENV PATH=/opt/shaderserve/bin:$PATH SHADERSERVE_HOST=0.0.0.0 NVIDIA_DRIVER_CAPABILITIES=graphics,utility
USER 10001
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health/ready')"]
ENTRYPOINT ["shaderserve"]
CMD ["serve", "/models"]
