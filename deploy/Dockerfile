# The three services and the `readyline` command, with no shell, as a user that is not root.
#
#   docker build --file deploy/Dockerfile --tag readyline:dev .
#
# deploy/image/build makes the same image with no registry, by standing in for the first stage.

FROM docker.io/library/rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    deploy/image/lay-out /out

FROM scratch
COPY --from=build /out/root/ /
COPY --from=build --chown=65532:65532 /out/home/ /home/
WORKDIR /home/nonroot
ENV PATH=/usr/local/bin
USER 65532:65532
CMD ["readyline", "--help"]
