library_sources += files('ahead.c', 'buffer.c', 'elastic.c', 'headroom.c', 'pages.c', 'quiesce.c',
  'sleep.c', 'stash.c', 'tag.c', 'transfer.c')
