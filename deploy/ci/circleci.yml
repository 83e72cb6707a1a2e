# .circleci/config.yml in a dataset's repository. Set the variable BIDSQC_IMAGE to your image.
version: 2.1
jobs:
  bidsqc:
    machine:
      image: ubuntu-2404:current
    steps:
      - checkout:
          path: data
      - restore_cache:
          keys:
            - bidsqc-{{ .Branch }}-
            - bidsqc-
      - run:
          name: Measure new and changed scans
          command: |
            mkdir -p out gate
            docker run --rm --user "$(id -u):$(id -g)" --network none \
              -v "$PWD/data:/data:ro" -v "$PWD/out:/out" -v "$PWD/gate:/gate" "$BIDSQC_IMAGE" \
              /data /out participant group --fail-on exclude --junit /gate/junit.xml
      - save_cache:
          key: bidsqc-{{ .Branch }}-{{ .Revision }}
          paths: [out]
          when: always
      - store_test_results:
          path: gate
      - store_artifacts:
          path: out
workflows:
  scan-quality:
    jobs: [bidsqc]
