library_sources += files('descriptors.c', 'export.c', 'fence.c', 'import.c', 'poller.c', 'server.c',
  'socket.c', 'ticket.c', 'view.c')
