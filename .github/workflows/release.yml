name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  tests:
    uses: ./.github/workflows/tests.yml

  build:
    strategy:
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04, options: "" }
          - { arch: arm64, runner: ubuntu-24.04-arm, options: --server-only }
    runs-on: ${{ matrix.runner }}
    # It sets the guest's kernel, and the oldest glibc that the server runs on.
    container: debian:12
    timeout-minutes: 30
    env:
      AENV_RELEASE_URL: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: install/bootstrap.sh
      - name: Check that the tag is the version
        run: test "$(dist/aenv --version)" = "aenv ${GITHUB_REF_NAME#v}"
      - run: bun run release ${{ matrix.options }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist/release/
          if-no-files-found: error

  publish:
    needs: [tests, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
      - name: Join the two builds
        run: |
          cp arm64/aenv-linux-arm64* x86_64/
          grep ' aenv-linux-arm64' arm64/SHA256SUMS >> x86_64/SHA256SUMS
          cd x86_64
          sha256sum --check --strict SHA256SUMS
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes x86_64/*
