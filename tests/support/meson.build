tests_include = include_directories('..')
rig_lib = static_library('rig', files('kernels.c', 'rig.c'), dependencies: internal_dep,
  include_directories: tests_include)
rig_dep = declare_dependency(link_with: rig_lib, dependencies: internal_dep,
  include_directories: tests_include)

runner_lib = static_library('runner', 'runner.c', dependencies: criterion,
  c_args: get_option('b_coverage') ? ['-DWITH_COVERAGE'] : [])
runner_dep = declare_dependency(link_whole: runner_lib, dependencies: criterion,
  link_args: get_option('b_coverage') ? ['-Wl,--wrap=_exit'] : [])
