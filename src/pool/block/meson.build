library_sources += files('alias_cache.c', 'block.c', 'cache.c', 'capture.c', 'export.c', 'group.c',
  'ledger.c', 'reach.c', 'record.c', 'region.c', 'remains.c', 'scope.c', 'stream_sweep.c',
  'subheaps.c', 'watch.c')
