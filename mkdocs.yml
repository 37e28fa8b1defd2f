site_name: srdata
theme: readthedocs
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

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
