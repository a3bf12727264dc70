library_sources += files('bitmap.c', 'clock.c', 'host.c', 'size.c', 'status.c', 'thread.c')
