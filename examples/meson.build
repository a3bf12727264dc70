
share_block = executable('share_block', 'share_block.c', dependencies: ebballoc_dep)
test('share_block', share_block, env: ['EBB_DRIVER=emulated'], suite: 'examples')

mpi = dependency('mpi', language: 'c', required: false)
if not mpi.found()
  mpi = dependency('mpich', required: false)
endif
mpiexec = find_program('mpiexec', required: false)
if mpi.found() and mpiexec.found()
  team_mpi = executable('team_mpi', 'team_mpi.c', dependencies: [ebballoc_dep, mpi])
  # UCX's hook on mremap cannot do what the emulator maps with, and MPI's own modules leak.
  # Open MPI otherwise refuses to start as root, as in a container.
  test('team_mpi', mpiexec, args: ['-n', '2', team_mpi], suite: 'examples',
    env: ['EBB_DRIVER=emulated', 'EBB_EMULATED_DEVICES=2', 'UCX_MEM_EVENTS=no',
          'ASAN_OPTIONS=detect_leaks=0', 'OMPI_ALLOW_RUN_AS_ROOT=1',
          'OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1'])
endif
executable('hello', 'hello.c', dependencies: ebballoc_dep)
