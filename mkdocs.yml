site_name: residb
docs_dir: build/pages
site_dir: build/site
theme: readthedocs
exclude_docs: |
  docs/*.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: docs/studies/
nav:
  - Start here:
      - Overview: README.md
      - docs/tutorial.md
      - docs/agreement.md
      - docs/german-neuron.md
      - docs/other-tools.md
      - docs/agents.md
  - Guides:
      - What does it do with this prompt?: docs/look.md
      - docs/workbench.md
      - What does it represent?: docs/labels.md
      - How do I flag rare texts?: docs/monitors.md
      - What does a unit respond to?: docs/signals.md
      - How do I pose a task?: docs/tasks.md
      - What does an edit change?: docs/behaviours.md
      - Through which heads and paths?: docs/circuits.md
      - Through which neurons or latents?: docs/graphs.md
      - Through which subspace?: docs/interchange.md
      - How can it be steered?: docs/steering.md
      - What did a fine-tune change?: docs/comparing.md
      - Is this SAE any good?: docs/dictionaries.md
      - docs/python.md
      - What can I claim?: docs/findings.md
      - docs/report.md
      - docs/cookbook.md
      - docs/large-jobs.md
  - Concepts:
      - docs/glossary.md
      - docs/corpora.md
      - docs/models.md
      - docs/store.md
      - docs/methods.md
      - docs/architecture.md
  - Reference:
      - docs/commands.md
      - docs/views.md
      - docs/python-reference.md
      - CHANGELOG.md
  - Studies:
      - docs/results.md
      - docs/performance.md
      - docs/sources.md
