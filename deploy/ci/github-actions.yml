# .github/workflows/bidsqc.yml in a dataset's repository. Set the variable BIDSQC_IMAGE to your image.
name: Scan quality
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  bidsqc:
    runs-on: ubuntu-latest
    env:
      IMAGE: ${{ vars.BIDSQC_IMAGE }}
    steps:
      - uses: actions/checkout@v4
        with:
          path: data
          lfs: true
      - uses: actions/cache/restore@v4
        with:
          path: out
          key: bidsqc-${{ github.sha }}
          restore-keys: bidsqc-
      - name: Measure new and changed scans
        run: |
          mkdir -p out gate
          docker run --rm --user "$(id -u):$(id -g)" --network none \
            -v "$PWD/data:/data:ro" -v "$PWD/out:/out" -v "$PWD/gate:/gate" "$IMAGE" \
            /data /out participant group --fail-on exclude --junit /gate/junit.xml --summary /gate/summary.md
      - name: Show the summary
        if: ${{ !cancelled() }}
        run: cat gate/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with:
          path: out
          key: bidsqc-${{ github.sha }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: bidsqc
          path: |
            out
            gate
