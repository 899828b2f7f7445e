# Paste into .gitlab-ci.yml, and replace REPOSITORY_URL and REF. The runner needs Docker, git and Python 3.10+.
image-gate:
  variables:
    IMAGE: $CI_REGISTRY_IMAGE:$CI_COMMIT_SHA
    ENVCHECK_SOURCE: git+REPOSITORY_URL@REF
  before_script:
    - tools=$(mktemp -d)
    - python3 -m venv "$tools"
    - '"$tools/bin/pip" install --quiet "$ENVCHECK_SOURCE"'
    - printf %s "$CI_REGISTRY_PASSWORD" | docker login --username "$CI_REGISTRY_USER" --password-stdin "$CI_REGISTRY"
  script:
    - docker build --tag "$IMAGE" .
    - '"$tools/bin/envcheck" push "$IMAGE" --report-dir envcheck-reports'
  artifacts:
    when: always
    expose_as: envcheck
    paths: [envcheck-reports/report.html]
    reports:
      junit: envcheck-reports/junit.xml
