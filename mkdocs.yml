site_name: fastprml
theme:
  name: material
  font: false
nav:
  - index.md
  - Guides:
      - losses.md
      - fitting.md
      - information.md
      - probability.md
      - decisions.md
      - input.md
      - storage.md
      - adapters.md
      - prml.md
  - reference.md
  - performance.md
  - platforms.md
  - contributing.md
  - changelog.md
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options:
              warnings: false
            heading_level: 3
            members_order: __all__
            separate_signature: true
            show_root_toc_entry: false
            show_source: false
