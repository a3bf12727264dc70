library_sources += files('torch.c')
