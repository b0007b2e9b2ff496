site_name: tfra
theme: readthedocs
exclude_docs: "*.py"
nav:
  - index.md
  - Guide:
      - from-dataset.md
      - datasets.md
      - sampling.md
      - hdf5.md
      - tables.md
      - recipes.md
      - migrating.md
      - distributed.md
      - resuming.md
      - storing.md
      - command-line.md
      - caches.md
      - performance.md
  - Reference:
      - reference/terms.md
      - reference/api.md
      - reference/translation.md
      - reference/sources.md
      - reference/hdf5.md
      - reference/methods.md
      - reference/maps.md
      - reference/workers.md
      - reference/backups.md
      - reference/remote.md
      - formats.md
  - development.md
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            filters: ["!^_", "^__getitem__$"]
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
