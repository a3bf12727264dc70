executable('ebb-bench',
  files('core/cold.c', 'core/harness.c', 'core/load.c', 'core/main.c', 'core/pairs.c'),
  dependencies: internal_dep)
executable('ebb-bench-sleep', files('core/harness.c', 'sleep.c'), dependencies: internal_dep)
