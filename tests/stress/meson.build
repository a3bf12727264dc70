# A plain main, because Criterion's runner does not start under ThreadSanitizer.
stress = executable('ebb-stress', files('blocks.c', 'graphs.c', 'lanes.c', 'main.c', 'model.c'),
  dependencies: rig_dep)
foreach name, args : {
  'one-thread': ['--seed=1', '--operations=300000'],
  'tight': ['--seed=2', '--operations=200000', '--fill=95'],
  'faults': ['--seed=3', '--operations=200000', '--fill=90', '--faults'],
  'no-waits': ['--seed=4', '--operations=100000', '--fill=95', '--flags=3'],
  'threads': ['--seed=5', '--operations=200000', '--threads=8', '--streams=32', '--fill=90'],
}
  test('stress-' + name, stress, args: args, kwargs: test_kwargs,
    suite: name == 'threads' ? ['stress', 'threads'] : 'stress')
endforeach
