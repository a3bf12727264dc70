tests_include = include_directories('..')
rig_lib = static_library('rig', files('kernels.c', 'rig.c'), dependencies: internal_dep,
  include_directories: tests_include)
rig_dep = declare_dependency(link_with: rig_lib, dependencies: internal_dep,
  include_directories: tests_include)
