site_name: Demur
site_dir: dist/manual
use_directory_urls: false  # So that the pages open from disk, and <img> paths hold.
strict: true
hooks: [docs/source_links.py]
exclude_docs: "*.py*"
validation:
  omitted_files: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - tutorial.md
  - Guides:
      - data.md
      - training.md
      - text.md
      - wrapping.md
      - notebook.md
      - policy.md
      - serving.md
      - console.md
      - clients.md
      - review.md
      - integration.md
      - retraining.md
      - monitoring.md
      - deployment.md
  - Reference:
      - glossary.md
      - python.md
      - http.md
      - inference-protocol.md
      - limits.md
      - state.md
      - bundle.md
  - Reasons:
      - method.md
      - guarantees.md
      - benchmarks.md
      - paper.md
      - development.md
