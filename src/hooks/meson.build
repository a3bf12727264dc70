library_sources += files('imports.c', 'torch.c', 'xla.c')
library_sources += files('contiguous.c')
