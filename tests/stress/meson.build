# A plain main, because Criterion's runner does not start under ThreadSanitizer.
stress = executable('ebb-stress',
  files('blocks.c', 'elastic.c', 'exports.c', 'graphs.c', 'lanes.c', 'main.c', 'model.c'),
  dependencies: rig_dep)
operations = get_option('b_sanitize').contains('address') ? 40000 : 200000
foreach name, args : {
  'one-thread': ['--seed=1'],
  'tight': ['--seed=2', '--fill=95'],
  'faults': ['--seed=3', '--fill=90', '--faults'],
  'no-waits': ['--seed=4', '--fill=95', '--flags=3'],
  'spill': ['--seed=6', '--fill=110', '--spill=1GiB', '--chunk=6MiB'],
  'threads': ['--seed=5', '--threads=8', '--streams=32', '--fill=90'],
}
  test('stress-' + name, stress, args: args + ['--operations=@0@'.format(operations)],
    suite: name == 'threads' ? ['stress', 'threads'] : 'stress', kwargs: test_kwargs)
endforeach
