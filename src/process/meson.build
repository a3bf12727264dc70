library_sources += files('options.c', 'process.c')
