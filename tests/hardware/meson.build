if get_option('b_sanitize') == 'none'
  foreach name : ['conditional_node', 'dependent_launch']
    test(name.replace('_', '-'), find_program('compile-and-run'),
      args: [files(name + '.cu'), meson.project_source_root() / 'include', static_lib],
      kwargs: test_kwargs)
  endforeach
endif
