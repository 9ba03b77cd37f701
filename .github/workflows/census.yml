name: census

on:
  schedule:
    - cron: "17 4 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  census:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build
        run: make
      - name: Count the Hub's text-generation models
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }} # optional: it raises the rate limit
        run: |
          build/bin/onebit archs --census --top 50 > census.txt
          # Anybody can name a class, so the report is indented as code rather than fenced.
          sed 's/^/    /' census.txt >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with:
          name: census
          path: census.txt
