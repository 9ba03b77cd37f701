# From the .deb that `make package` writes: docker build -t onebit build/packages
# For an AMD GPU, BASE must be an image of Debian or Ubuntu that has ROCm. docs/guide/install.md has the commands.
ARG BASE=debian:12-slim
FROM $BASE

COPY onebit_*.deb /tmp/onebit.deb
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/onebit.deb poppler-utils \
  && rm -rf /tmp/onebit.deb /var/lib/apt/lists/* \
  && useradd --create-home onebit && install -d -o onebit /cache

USER onebit
ENV XDG_CACHE_HOME=/cache NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME /cache
EXPOSE 8080
ENTRYPOINT ["onebit"]
CMD ["--help"]
