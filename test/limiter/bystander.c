/* Makes calls that are none of the limiter's business, and prints what came of each. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define UNTOUCHED 4242
#define SHOW(call)                                                                                 \
    do {                                                                                           \
        errno = UNTOUCHED;                                                                         \
        long result = (call);                                                                      \
        printf("%s: %ld, errno %d\n", #call, result, errno);                                       \
    } while (0)

static int entries_in(const char *path)
{
    int count = 0;
    DIR *directory = opendir(path);
    if (!directory)
        return -1;
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static int handlers_installed(void)
{
    int count = 0;
    struct sigaction action;
    for (int number = 1; number < SIGRTMIN; number++)
        count += sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL;
    return count;
}

int main(void)
{
    int ends[2], waiting = 0, file = open("/etc/passwd", O_RDONLY);
    uint32_t like_an_allocation[12] = {1, 2, 3, 0x40};
    uint64_t like_uvm_flags[2] = {0};
    void *page;
    if (pipe(ends) < 0 || write(ends[1], "abc", 3) != 3)
        return 1;

    SHOW(ioctl(ends[0], FIONREAD, &waiting));
    SHOW(waiting);
    SHOW(ioctl(ends[0], FIONREAD, NULL));
    SHOW(ioctl(ends[0], TIOCGWINSZ, like_an_allocation));
    SHOW(ioctl(-1, FIONREAD, &waiting));

    /* NVIDIA's numbers, on descriptors that are not NVIDIA's. The frame buffer uses 'F' too. */
    SHOW(ioctl(file, _IOWR('F', 0x2b, like_an_allocation), like_an_allocation));
    SHOW(ioctl(file, _IOWR('F', 0x2b, like_an_allocation), NULL));
    SHOW(ioctl(-1, _IOWR('F', 0x2b, like_an_allocation), like_an_allocation));
    SHOW(ioctl(file, _IOWR('F', 211, like_uvm_flags), NULL));
    SHOW(ioctl(file, 0x30000001, like_uvm_flags));
    SHOW(ioctl(file, 68, NULL));
    SHOW(like_an_allocation[10] + like_uvm_flags[0]);

    SHOW((page = mmap(NULL, 4096, PROT_READ, MAP_SHARED, file, 0)) == MAP_FAILED);
    SHOW(mmap(page, 4096, PROT_READ, MAP_SHARED | MAP_FIXED, file, 0) == page);
    SHOW(mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, file, 0) == MAP_FAILED);
    SHOW(mmap(NULL, 4096, PROT_READ, MAP_SHARED, file, 1) == MAP_FAILED);
    SHOW(munmap(page, 0));
    SHOW(munmap(page, 4096));

    SHOW(entries_in("/proc/self/task"));
    SHOW(entries_in("/proc/self/fd"));
    SHOW(handlers_installed() > 0);
    return 0;
}
