library_sources += files('guard.c')
