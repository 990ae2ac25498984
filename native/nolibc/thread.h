/* Starts a thread of the limiter's own, which takes none of the program's signals. */
#ifndef GPUSLICE_NOLIBC_THREAD_H
#define GPUSLICE_NOLIBC_THREAD_H

#include "nolibc/loader.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>

/* Before glibc 2.34, pthread_create is in libpthread, which NVIDIA's libraries have loaded. */
static inline bool gs_create_thread(void *(*run)(void *), void *argument)
{
    __typeof__(pthread_create) *create = gs_loader_next("pthread_create");
    if (!create)
        return false;
    int saved_errno = errno;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool created = create(&thread, NULL, run, argument) == 0;
    sigprocmask(SIG_SETMASK, &before, NULL);
    errno = saved_errno;
    return created;
}

#endif
