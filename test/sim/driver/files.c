/*
 * Open file descriptions of the devices, which are regular files here. Each open of a GPU's
 * node gets a memory file of its own, so that the driver can read the doorbell in it.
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
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define NVIDIA_MAJOR 195

static int own_control, own_uvm;
static struct stat control_node, uvm_node;
static LIST_HEAD(, file) files;
static off_t last_number;
static dev_t memory_files;

void open_devices(void)
{
    own_control = open(CONTROL_DEVICE, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    own_uvm = open(UVM_DEVICE, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (fstat(own_control, &control_node) < 0 || fstat(own_uvm, &uvm_node) < 0)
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

struct file *file_numbered(off_t number)
{
    struct file *file;
    LIST_FOREACH(file, &files, link)
    if (file->number == number)
        break;
    return file;
}

static struct file *file_behind(int fd, enum device device, int node)
{
    struct file *file = file_numbered(lseek(fd, 0, SEEK_CUR));
    if (file)
        return file;

    struct flock lock = byte_lock(F_RDLCK, ++last_number);
    if (fcntl(fd, F_OFD_SETLK, &lock) < 0 || lseek(fd, last_number, SEEK_SET) < 0)
        return NULL;
    file = zeroed(sizeof *file);
    *file = (struct file){.device = device, .number = last_number, .node = node};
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
        else if (same_inode(&node, &control_node) &&
                 (*file = file_behind(borrowed, DEVICE_CONTROL, own_control)))
            device = DEVICE_CONTROL;
        else if (node.st_dev == memory_files &&
                 (*file = file_numbered(lseek(borrowed, 0, SEEK_CUR))) &&
                 (*file)->inode == node.st_ino)
            device = DEVICE_GPU;
    }
    close(borrowed);
    return device;
}

/* Only a description that gets an address space is followed, since each one slows the sweep. */
struct file *uvm_file_of(const struct call *call)
{
    int borrowed = borrow_descriptor(call->thread, call->fd);
    if (borrowed < 0)
        return NULL;
    struct file *file = file_behind(borrowed, DEVICE_UVM, own_uvm);
    close(borrowed);
    return file;
}

/* NULL unless the path is a GPU's node for the caller. */
struct gpu *gpu_being_opened(const struct call *call)
{
    char name[24] = "", path[64];
    struct stat node;
    for (size_t i = 0; i < sizeof name - 1 && copy_in(call, &name[i], call->address + i, 1); i++)
        if (!name[i])
            break;
    snprintf(path, sizeof path, "/proc/%d/root%s", call->thread, name);
    if (strncmp(name, "/dev/nvidia", strlen("/dev/nvidia")) != 0 || lstat(path, &node) < 0)
        return NULL;
    for (struct gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++)
        if (S_ISCHR(node.st_mode) && node.st_rdev == makedev(NVIDIA_MAJOR, gpu->minor))
            return gpu;
    return NULL;
}

/* Returns a descriptor to give away. */
int open_gpu_node(struct gpu *gpu)
{
    char path[64];
    struct stat node;
    int own = memfd_create("nvidia", MFD_CLOEXEC);
    snprintf(path, sizeof path, "/proc/self/fd/%d", own);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    struct file *file = fd < 0 ? NULL : file_behind(fd, DEVICE_GPU, own);
    if (!file || fstat(own, &node) < 0)
        die("cannot make a descriptor for a GPU");
    file->gpu = gpu;
    file->inode = node.st_ino;
    memory_files = node.st_dev;
    return fd;
}

/* Whether that is the last token stored in one of the doorbells that the channel's client has. */
bool doorbell_holds(const struct object *channel, uint32_t token)
{
    const struct file *file;
    uint32_t stored;
    LIST_FOREACH(file, &files, link)
    if (file->doorbell_client == channel->client->handle && file->gpu == channel->gpu &&
        pread(file->node, &stored, sizeof stored, USERMODE_DOORBELL) == sizeof stored &&
        stored == token)
        return true;
    return false;
}

static void release_file(struct file *file)
{
    while (!LIST_EMPTY(&file->clients))
        free_object(LIST_FIRST(&file->clients));
    for (unsigned i = 0; file->exports && i < NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_MAX_OBJECTS;
         i++)
        release_memory(file->exports[i]);
    if (file->space)
        free_address_space(file->space);
    if (file->device == DEVICE_GPU)
        close(file->node);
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
        if (fcntl(file->node, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK)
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
