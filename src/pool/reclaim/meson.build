library_sources += files('dormant.c', 'idle.c', 'limits.c', 'release.c', 'segments.c', 'spare.c', 'survey.c')
