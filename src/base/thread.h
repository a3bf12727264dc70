/* The library's own threads. */
#ifndef EBB_BASE_THREAD_H
#define EBB_BASE_THREAD_H

#include <pthread.h>

/* pthread_create with every signal blocked: the program's signals are not for our threads. */
int ebb_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

#endif
