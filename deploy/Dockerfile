# The three services and the `readyline` command, with no shell, as a user that is not root.
#
#   docker build --file deploy/Dockerfile --tag readyline:dev .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --locked --release --workspace --exclude readyline-integration --bins \
    && cd target/release \
    && install -D --strip --target-directory /out probe-planner revision-state backend-tracker readyline

# The same Debian release as above, because the binaries link its C library.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/ /usr/local/bin/
COPY LICENSE /usr/share/doc/readyline/
USER 65532:65532
CMD ["readyline", "--help"]
