# Drafts a release from a tag. Every step that does any work is a script in release/.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  TAG: ${{ github.ref_name }}
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  version:
    runs-on: ubuntu-24.04
    outputs:
      image: ${{ steps.names.outputs.image }}
    steps:
      - uses: actions/checkout@v4
      - id: names
        # An image's name may have no capital letter.
        run: |
          version=$(release/version "$TAG")
          echo "image=ghcr.io/${GITHUB_REPOSITORY,,}:$version" >>"$GITHUB_OUTPUT"

  binary:
    needs: version
    strategy:
      matrix:
        # The oldest Ubuntu, since a binary needs the C library that it was built with, or a later one.
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: release/binary "$TAG" target/release-files
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/release-files
          if-no-files-found: error

  image:
    needs: version
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    env:
      IMAGE: ${{ needs.version.outputs.image }}
    steps:
      - uses: actions/checkout@v4
      - run: docker login "${IMAGE%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        env:
          GH_TOKEN: ${{ github.token }}
      - run: release/image "$IMAGE"

  publish:
    needs: [version, binary, image]
    permissions:
      contents: write
      packages: write
    runs-on: ubuntu-24.04
    env:
      IMAGE: ${{ needs.version.outputs.image }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: target/release-files
          merge-multiple: true
      - run: release/manifests "$IMAGE" target/release-files
      - run: |
          docker login "${IMAGE%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          release/publish "$TAG" "$IMAGE" target/release-files
        env:
          GH_TOKEN: ${{ github.token }}
