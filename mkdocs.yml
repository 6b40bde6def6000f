site_name: visionmlp
hooks: [docs/generated.py]
exclude_docs: |
  /*.py
  __pycache__
theme: {name: readthedocs, highlightjs: false}
extra_css: [site.css]
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
nav:
  - index.md
  - Start: [concepts.md, tutorial.md, choosing.md, troubleshooting.md]
  - Data: [data.md, archives.md, tasks.md, pixels.md, copies.md]
  - Training: [training.md, pretraining.md, ensembles.md, studies.md, scaling.md, python.md]
  - Using a model: [predicting.md, evaluation.md, clinic.md, export.md, serving.md]
  - Models: [models.md, backbone.md, comparison-models.md]
  - Measured: [results.md, performance.md]
  - Reference: [commands.md, functions.md, recipes.md]
  - The project: [architecture.md, CONTRIBUTING.md, CHANGELOG.md]
