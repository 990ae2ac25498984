/*
 * A library that counts calls to mmap, munmap and ioctl, as the memory hooks of MPI do. Like an
 * allocator, it holds its lock during each call and across a fork.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/types.h>

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static unsigned maps, unmaps, ioctls;

/* The program may set this to have the fork handlers call the driver. */
void (*call_in_fork_handlers)(void);

void *mmap(void *at, size_t bytes, int protection, int flags, int fd, off_t offset)
{
    maps++;
    return NEXT(mmap)(at, bytes, protection, flags, fd, offset);
}

int munmap(void *at, size_t bytes)
{
    unmaps++;
    return NEXT(munmap)(at, bytes);
}

int ioctl(int fd, unsigned long request, void *argument)
{
    pthread_mutex_lock(&lock);
    ioctls++;
    int result = NEXT(ioctl)(fd, request, argument);
    pthread_mutex_unlock(&lock);
    return result;
}

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
    if (call_in_fork_handlers)
        call_in_fork_handlers();
}

static void in_parent(void)
{
    if (call_in_fork_handlers)
        call_in_fork_handlers();
    pthread_mutex_unlock(&lock);
}

static void in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    if (call_in_fork_handlers)
        call_in_fork_handlers();
}

__attribute__((constructor)) static void start(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

__attribute__((destructor)) static void report(void)
{
    printf("mmap %u, munmap %u, ioctl %u\n", maps, unmaps, ioctls);
}
