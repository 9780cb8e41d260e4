# Include in .gitlab-ci.yml, and set the image, the model and the server.
.goldens:
  stage: test
  image:
    name: registry.example/verbatim:VERSION
    entrypoint: [""]
  artifacts:
    when: always
    paths: [golden.md, evidence/]
    reports:
      junit: golden.xml

# A small model: the runner computes its bits, a GPU's included.
goldens-local:
  extends: .goldens
  variables:
    MODEL: HuggingFaceTB/SmolLM2-135M-Instruct@main # pin a commit, so that the cache is right
    HF_HOME: $CI_PROJECT_DIR/.weights
  cache:
    key: weights
    paths: [.weights/]
    when: always
  script:
    - >
      verbatim golden check goldens/small.jsonl -m "$MODEL" --policies policies.json
      --changed-only --junit golden.xml --markdown golden.md

# A large model: a staging server answers. VERBATIM_API_KEY is a masked variable of the project.
goldens-staging:
  extends: .goldens
  script:
    - >
      verbatim golden check goldens/large.jsonl --url https://staging.example
      --policies policies.json --trust trust.jsonl --evidence evidence
      --junit golden.xml --markdown golden.md
