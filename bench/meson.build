executable('ebb-bench',
  files('core/cold.c', 'core/harness.c', 'core/load.c', 'core/main.c', 'core/pairs.c'),
  dependencies: internal_dep)
