elastic_tests = files('../pool/fixture.c', 'buffers.c', 'faults.c', 'life.c', 'sleep.c', 'spill.c')
test('elastic', executable('test-elastic', elastic_tests, dependencies: test_deps),
  kwargs: test_kwargs)
