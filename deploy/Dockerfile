# From the root of the checkout:
#   docker build -f deploy/Dockerfile -t tandem:0.1.0 .
#   docker build -f deploy/Dockerfile -t tandem:0.1.0-cuda --build-arg DEVICE=cuda .
FROM debian:12-slim AS build
ARG DEVICE=cpu
COPY . /src
RUN /src/scripts/package "$DEVICE" && mkdir /out && mv /src/build/tandem_*.deb /out/tandem.deb

FROM debian:12-slim
ARG DEVICE=cpu
COPY --from=build /out/tandem.deb /tmp/tandem.deb
COPY scripts/requirements /tmp/requirements
RUN apt-get update \
  && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    /tmp/tandem.deb ca-certificates curl python3-venv \
  && rm -rf /var/lib/apt/lists/*
# The slim image's dpkg drops documents, and so the licences.
RUN dpkg-deb --fsys-tarfile /tmp/tandem.deb | tar -xC / ./usr/share/doc/tandem
# The client that downloads models.
RUN python3 -m venv /opt/hub \
  && /opt/hub/bin/pip install --no-cache-dir -r /tmp/requirements/run.txt \
  && ln -s /opt/hub/bin/hf /usr/local/bin/hf
# The libraries that the CUDA back end opens. The container runtime brings the driver.
RUN if [ "$DEVICE" = cuda ]; then \
    /opt/hub/bin/pip install --no-cache-dir --no-deps --target /opt/cuda nvidia-cublas nvidia-nccl-cu13 \
      -c /tmp/requirements/cuda.txt -c /tmp/requirements/cuda-libraries.txt \
    && ls -d /opt/cuda/nvidia/*/lib >/etc/ld.so.conf.d/tandem.conf \
    && ldconfig; \
  fi
RUN useradd --uid 10001 --user-group --create-home --home-dir /cache tandem

# Some clusters mount the driver at /usr/local/nvidia.
ENV HOME=/cache NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001:10001
EXPOSE 8000 50051
ENTRYPOINT ["tandem"]
# These addresses are beyond loopback, so this starts only with TANDEM_API_KEY set.
CMD ["up", "--http=0.0.0.0:8000", "--grpc=0.0.0.0:50051"]
