library_sources += files('imports.c', 'torch.c', 'xla.c')
