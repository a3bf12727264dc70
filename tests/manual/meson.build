c_guide = custom_target('c-guide', input: meson.project_source_root() / 'docs/c.md',
  output: 'c_guide.inc', capture: true, command: ['sed', '-n', '/^```c$/,/^```$/{/^`/!p}', '@INPUT@'])
test('c-guide', executable('test-c-guide', 'c_guide.c', c_guide, dependencies: rig_dep),
  kwargs: test_kwargs)
