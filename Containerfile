# Verbatim's image, for a CPU by default. docs/guides/install.md has the arguments for CUDA.
# The two base images must be the same release of Debian or Ubuntu.
ARG BUILD_IMAGE=docker.io/library/debian:12-slim
ARG RUN_IMAGE=docker.io/library/debian:12-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY tools/deps tools/deps
RUN tools/deps
COPY . .
ARG MESON_OPTIONS=-Dcuda=disabled
ARG COMMIT=unknown
RUN tools/stamp-commit . "$COMMIT" \
    && meson setup build --prefix=/usr/local $MESON_OPTIONS \
    && meson install -C build --destdir /stage
RUN tools/program-packages build/verbatim >/packages
# Several GPUs need NCCL, which the program loads by name. NVIDIA's build images have it.
RUN case "$MESON_OPTIONS" in *-Dcuda=enabled*) \
        install -D "$(ldconfig -p | awk '$1 == "libnccl.so.2" {print $NF; exit}')" \
            /stage/usr/local/lib/libnccl.so.2 ;; \
    esac

FROM ${RUN_IMAGE}
COPY --from=build /packages /tmp/packages
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive \
        xargs apt-get install -y -qq --no-install-recommends ca-certificates </tmp/packages \
    && rm -rf /var/lib/apt/lists/* /tmp/packages
COPY --from=build /stage/usr/local /usr/local
RUN ldconfig && install -d -o 1000 -g 1000 /data

# An image cannot know its own digest. Set VERBATIM_CONTAINER_DIGEST when it is run.
ENV HOME=/data HF_HOME=/data/models VERBATIM_STORE=/data/store
USER 1000:1000
WORKDIR /data
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["verbatim"]
CMD ["--help"]
