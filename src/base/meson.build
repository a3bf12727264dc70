library_sources += files('clock.c', 'host.c', 'size.c', 'status.c')
