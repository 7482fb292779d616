site_name: codedla
site_dir: build/manual
use_directory_urls: false # so that the built pages open from disk
strict: true
exclude_docs: "*.py"
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from the web

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - mkdocs-click

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [docs/grouped.py]
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Contents: index.md
  - tutorial.md
  - idea.md
  - troubleshooting.md
  - upgrading.md
  - Guides:
      - guides/planning.md
      - guides/scipy.md
      - guides/mpi4py.md
      - guides/pytorch.md
      - guides/scikit-learn.md
      - guides/dask-joblib.md
      - guides/map-reduce.md
      - guides/commands.md
      - guides/clusters.md
      - guides/adapting.md
      - guides/editing.md
      - guides/parts.md
      - guides/scaling.md
      - guides/black-box.md
      - guides/serving.md
      - guides/learned-codes.md
      - guides/shuffling.md
      - guides/serverless.md
  - Reference:
      - reference/pools.md
      - reference/teams.md
      - reference/matrices.md
      - reference/solvers.md
      - reference/sums.md
      - reference/maps.md
      - reference/tasks.md
      - reference/learned-codes.md
      - reference/models.md
      - reference/pytorch.md
      - reference/codes.md
      - reference/files.md
      - reference/traces.md
      - reference/planner.md
      - reference/api.md
      - reference/api-codes.md
      - reference/api-linalg.md
      - reference/api-models.md
      - reference/api-stragglers.md
      - reference/api-torch.md
      - reference/options.md
  - Performance:
      - performance/index.md
      - performance/products.md
      - performance/solvers.md
      - performance/learning.md
      - performance/serving.md
      - performance/teams.md
      - performance/scaling.md
      - performance/tasks.md
      - performance/planning.md
      - performance/kernels.md
  - Internals:
      - internals/architecture.md
      - internals/extending.md
      - internals/teams.md
      - internals/mpi.md
      - internals/testing.md
