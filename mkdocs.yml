site_name: srdata
theme: readthedocs
strict: true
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
            heading_level: 4
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            docstring_section_style: list
            merge_init_into_class: true
            inherited_members: true
            filters: ["!^_", "^__call__$", "!^(forward|needs|upsampled|generator)$"]
            docstring_options:
              # The tests hold these lists to the signatures, and to what **options takes.
              warn_unknown_params: false
              warn_missing_types: false

nav:
  - Home: index.md
  - Start:
      - tutorial.md
      - install.md
  - Make data:
      - download.md
      - prepare.md
      - folders.md
      - pairs.md
      - degradations.md
      - scales.md
      - video.md
      - science.md
      - checking.md
      - clusters.md
      - migrating.md
  - Train:
      - loading.md
      - frameworks.md
      - trainers.md
      - train.md
  - Score and enlarge:
      - evaluate.md
      - tables.md
      - upscale.md
      - networks.md
  - Reference:
      - commands.md
      - python.md
      - sources.md
      - format.md
      - performance.md
      - architecture.md
