- id: rss-check
  name: rss check
  description: Validates robot safety manifests.
  entry: rss check
  language: python
  language_version: python3.13  # the newest on which pip installs mjlab
  # A changed model or base can break any manifest, so the whole folder is checked.
  pass_filenames: false
  files: \.(toml|xml|urdf)$
