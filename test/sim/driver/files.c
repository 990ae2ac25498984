/*
 * Open file descriptions of the two devices, which are regular files here.
 *
 * The driver must tell descriptions apart and notice each one's last close, without holding it
 * open. So it gives each a number, stores that as the description's file position, and takes an
 * OFD lock on the byte of that number through it. The kernel drops the lock at the very moment
 * when it would call a real driver's release().
 */
#include "driver.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int own_control;
static struct stat control_node, uvm_node;
static LIST_HEAD(, file) files;
static off_t last_number;

void open_devices(void)
{
    own_control = open(CONTROL_DEVICE, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (own_control < 0 || fstat(own_control, &control_node) < 0 || stat(UVM_DEVICE, &uvm_node) < 0)
        die("cannot find the simulated devices");
}

static bool same_inode(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static struct flock byte_lock(short type, off_t number)
{
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = number, .l_len = 1};
}

static struct file *file_behind(int fd)
{
    struct file *file;
    off_t number = lseek(fd, 0, SEEK_CUR);
    LIST_FOREACH(file, &files, link)
    if (file->number == number)
        return file;

    struct flock lock = byte_lock(F_RDLCK, ++last_number);
    if (fcntl(fd, F_OFD_SETLK, &lock) < 0 || lseek(fd, last_number, SEEK_SET) < 0)
        return NULL;
    file = zeroed(sizeof *file);
    file->number = last_number;
    LIST_INSERT_HEAD(&files, file, link);
    return file;
}

enum device identify(pid_t thread, int fd, struct file **file)
{
    enum device device = DEVICE_OTHER;
    struct stat node;
    int borrowed = borrow_descriptor(thread, fd);
    if (borrowed < 0)
        return device;
    if (fstat(borrowed, &node) == 0) {
        if (same_inode(&node, &uvm_node))
            device = DEVICE_UVM;
        else if (same_inode(&node, &control_node) && (*file = file_behind(borrowed)))
            device = DEVICE_CONTROL;
    }
    close(borrowed);
    return device;
}

static void release_file(struct file *file)
{
    while (!LIST_EMPTY(&file->clients))
        free_object(LIST_FIRST(&file->clients));
    for (unsigned i = 0; file->exports && i < NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_MAX_OBJECTS;
         i++)
        release_memory(file->exports[i]);
    LIST_REMOVE(file, link);
    free(file->exports);
    free(file);
}

/* Call it before any answer that depends on what other processes hold. */
void sweep_closed_files(void)
{
    for (struct file *file = LIST_FIRST(&files), *next; file; file = next) {
        next = LIST_NEXT(file, link);
        struct flock lock = byte_lock(F_WRLCK, file->number);
        if (fcntl(own_control, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK)
            release_file(file);
    }
}

/* Managed memory is whatever the process has mapped of the UVM device. */
uint64_t managed_bytes(const struct process *process)
{
    char line[512];
    uint64_t bytes = 0;
    snprintf(line, sizeof line, "/proc/%d/maps", process->pid);
    FILE *maps = fopen(line, "re");
    if (!maps)
        return 0;
    while (fgets(line, sizeof line, maps)) {
        if (!strstr(line, "/nvidia-uvm"))
            continue;
        char *dash;
        uint64_t start = strtoull(line, &dash, 16);
        bytes += strtoull(dash + 1, NULL, 16) - start;
    }
    fclose(maps);
    return bytes;
}
