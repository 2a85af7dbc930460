# On a version tag, builds a wheel and a binary for each platform, tries them, and attaches them to a
# draft release. Publishing that draft is left to a maintainer.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # On Linux this builds in a container with glibc 2.28, so that both files run on older systems too.
      - name: Build the binary and the wheel
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: "1.95"
          manylinux: "2_28"
          args: --release --locked --strip --manifest-path python/Cargo.toml --out dist
          before-script-linux: |
            dnf install -y perl-core
            cargo build --release --locked --workspace --bin paimon-cli --target ${{ matrix.target }}
      - name: Build the binary on macOS
        if: runner.os == 'macOS'
        run: cargo +1.95 build --release --locked --workspace --bin paimon-cli --target "$TARGET"
      - name: Try both
        run: |
          mkdir release
          cp dist/*.whl release
          strip -o paimon-cli "target/$TARGET/release/paimon-cli"
          test "$(./paimon-cli --version)" = "paimon-cli ${GITHUB_REF_NAME#v}"
          ./paimon-cli -f examples/tour.sql
          tar -czf "release/paimon-cli-$GITHUB_REF_NAME-$TARGET.tar.gz" paimon-cli LICENSE
          python -m pip install release/*.whl
          paimon-cli --warehouse other -f examples/tour.sql
          python -c "import datafusion_paimon as p; assert len(p.connect('other').sql('FROM shop.orders')) == 3"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: release

  draft:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag ./*
        env:
          GH_TOKEN: ${{ github.token }}
