# Save as .github/workflows/nngate.yml. requirements.txt pins nngate, and nngate.toml has the matrix.
name: nngate
on: [pull_request]
permissions:
  contents: read
env:
  NNGATE_CACHE_DIR: ${{ github.workspace }}/.nngate-cache

jobs:
  shard:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        part: [1, 2]
    env:
      PART: ${{ matrix.part }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11", cache: pip }
      - uses: actions/cache@v4
        with:
          path: .nngate-cache
          key: nngate-${{ matrix.part }}-${{ hashFiles('requirements.txt', 'nngate.toml', 'fixtures/**') }}
          restore-keys: nngate-${{ matrix.part }}-
      - run: pip install -r requirements.txt
      # The verdict is the merged report's. A job that ends red would not save its cache.
      - run: nngate run --strict --shard "$PART/2" -n 2 --out "shards/$PART" || true
      - uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.part }}
          path: shards

  gate:
    needs: shard
    # Also after a dead shard: a required check that is skipped counts as passed.
    if: always()
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11", cache: pip }
      - run: pip install -r requirements.txt
      - uses: actions/download-artifact@v4
        with: { pattern: "shard-*", path: shards, merge-multiple: true }
      - run: nngate report shards/* --out nngate-report
      - if: always()
        run: cat nngate-report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with: { name: nngate-report, path: nngate-report }
