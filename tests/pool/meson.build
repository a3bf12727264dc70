pool_tests = files('bad_input.c', 'caching.c', 'captures.c', 'card.c', 'corners.c', 'faults.c',
  'fixture.c', 'footprint.c', 'groups.c', 'holes.c', 'huge.c', 'inspect.c', 'islands.c', 'loops.c',
  'machines.c', 'options.c', 'peers.c', 'pins.c', 'policy.c', 'pressure.c', 'process.c', 'quotas.c',
  'records.c', 'release.c', 'scopes.c', 'source.c', 'streams.c', 'subheaps.c')
pool_program = executable('test-pool', pool_tests, dependencies: test_deps)
test('pool', pool_program, kwargs: test_kwargs)

# Again on each unusual machine, without the slow tests and those that choose their own machine.
if get_option('b_sanitize') == 'none'
  quick = '!(faults/*|machines/*|emulated_loops/*|*/*thousand*|footprint/on_one_stream*)'
  foreach machine : ['integrated', 'wsl2', 'container', 'few-peers', 'pcie', 'busy']
    test('pool-' + machine, pool_program, args: ['--filter', quick], suite: 'machines',
      env: {'EBB_TEST_MACHINE': machine, 'EBB_TEST_DRIVER': 'emulated'}, timeout: 600)
  endforeach
endif
