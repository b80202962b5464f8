site_name: Demur
site_dir: dist/manual
use_directory_urls: false  # So that the pages open from disk, and <img> paths hold.
strict: true
hooks: [docs/source_links.py]
exclude_docs: "*.py*"
validation:
  omitted_files: warn
  anchors: warn
extra_css: [manual.css]
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - tutorial.md
  - Make a model:
      - data.md
      - training.md
      - text.md
      - wrapping.md
      - notebook.md
  - Put it to work:
      - policy.md
      - deployment.md
      - clients.md
      - console.md
      - review.md
      - integration.md
      - monitoring.md
      - retraining.md
  - Reference:
      - glossary.md
      - serving.md
      - limits.md
      - http.md
      - inference-protocol.md
      - python.md
      - state.md
      - bundle.md
  - Reasons:
      - guarantees.md
      - method.md
      - benchmarks.md
      - paper.md
      - development.md
