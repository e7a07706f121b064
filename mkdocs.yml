site_name: loopledger
site_dir: build/manual
use_directory_urls: false # so that the site also works from a folder, with no server
exclude_docs: hooks/

nav:
  - Home: index.md
  - tutorial.md
  - concepts.md
  - Guides:
      - loops.md
      - calls.md
      - chat.md
      - agents.md
      - waiting.md
      - workers.md
      - concurrency.md
      - bank.md
      - testing.md
      - command-line.md
      - audit.md
      - report.md
      - forks.md
      - evaluate.md
      - export.md
      - erasure.md
      - scaling.md
  - Ready-made loops:
      - refine.md
      - improve.md
      - spearpoint.md
      - grasp.md
      - learning.md
  - Reference:
      - reference/engine.md
      - reference/chat.md
      - reference/projections.md
      - reference/tools.md
      - reference/adapters.md
      - reference/loops.md
      - reference/commands.md
      - reference/json.md
      - format.md
  - About:
      - guarantees.md
      - benchmarks.md
      - architecture.md
      - changelog.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 4 }

hooks:
  - docs/hooks/repository_files.py
  - docs/hooks/commands.py
  - docs/hooks/public_api.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/source]
          options:
            extensions: [dataclasses, docs/hooks/public_api.py]
            docstring_style: google
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }
            filters: ["!^_", "^__call__$"]
            members_order: source
            heading_level: 3
            group_by_category: false
            merge_init_into_class: true
            scoped_crossrefs: true
            separate_signature: true
            show_attribute_values: false
            show_bases: true
            show_overloads: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            line_length: 90
