# Save as .github/workflows/goldens.yml, and set the image, the model and the server.
name: Goldens
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read

jobs:
  # A small model: the runner computes its bits, a GPU's included.
  local:
    runs-on: ubuntu-latest
    container:
      image: registry.example/verbatim:VERSION
      options: --user root
    env:
      MODEL: HuggingFaceTB/SmolLM2-135M-Instruct@main # pin a commit, so that the cache is right
      HF_HOME: .weights
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: .weights
          key: weights-${{ env.MODEL }}
      - run: >
          verbatim golden check goldens/small.jsonl -m "$MODEL" --policies policies.json
          --changed-only --junit golden.xml --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: golden-report
          path: golden.xml

  # A large model: a staging server answers, and its signed responses are kept.
  staging:
    runs-on: ubuntu-latest
    container:
      image: registry.example/verbatim:VERSION
      options: --user root
    steps:
      - uses: actions/checkout@v4
      - env:
          VERBATIM_API_KEY: ${{ secrets.VERBATIM_API_KEY }}
        run: >
          verbatim golden check goldens/large.jsonl --url https://staging.example
          --policies policies.json --trust trust.jsonl --evidence evidence
          --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: golden-evidence
          path: evidence
