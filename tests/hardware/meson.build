if get_option('b_sanitize') == 'none'
  test('dependent-launch', find_program('compile-and-run'),
    args: [files('dependent_launch.cu'), meson.project_source_root() / 'include', static_lib],
    kwargs: test_kwargs)
endif
