# Save as .gitlab-ci.yml. requirements.txt pins nngate, and nngate.toml has the matrix.
stages: [test, report]
variables:
  NNGATE_CACHE_DIR: $CI_PROJECT_DIR/.nngate-cache
  PIP_CACHE_DIR: $CI_PROJECT_DIR/.pip-cache
default:
  image: python:3.11
  before_script:
    - pip install -r requirements.txt

shard:
  stage: test
  parallel: 2
  cache:
    key: nngate-$CI_NODE_INDEX
    paths: [.nngate-cache, .pip-cache]
  script:
    # The verdict is the merged report's.
    - nngate run --strict --shard "$CI_NODE_INDEX/$CI_NODE_TOTAL" -n 2 --out "shards/$CI_NODE_INDEX" || true
  artifacts:
    when: always
    paths: [shards]

gate:
  stage: report
  when: always
  script:
    - nngate report shards/* --out nngate-report
  artifacts:
    when: always
    paths: [nngate-report]
    reports:
      junit: nngate-report/junit.xml
