site_name: geomrecon
site_description: Differentiable geometry for single-image 3D reconstruction, on PyTorch3D
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

hooks: [docs/mathml.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_unknown_params: false, returns_named_value: false, returns_multiple_items: false}
            extensions: [docs/doctests.py]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - admonition
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.magiclink
  - pymdownx.snippets: {check_paths: true}
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  omitted_files: warn
  anchors: warn

nav:
  - index.md
  - install.md
  - start.md
  - conventions.md
  - examples.md
  - Guides:
      - projector.md
      - rasterizer.md
      - snapping.md
      - fitting.md
      - voxels.md
      - losses.md
      - metrics.md
      - testing.md
      - files.md
      - assets.md
      - pictures.md
      - commands.md
  - Reference models:
      - reconstruct.md
      - data.md
      - rooms.md
      - models.md
      - mesh-models.md
      - training.md
      - results.md
  - API:
      - api/geometry.md
      - api/ops.md
      - api/fitting.md
      - api/losses.md
      - api/metrics.md
      - api/testing.md
      - api/io.md
      - api/viz.md
      - api/data.md
      - api/models.md
      - api/scenes.md
      - api/training.md
  - About:
      - benchmarks.md
      - papers.md
      - contributing.md
