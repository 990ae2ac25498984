/*
 * Redirects the throttle's system calls to the model. They are inline functions, so the linker
 * cannot replace them. The Makefile includes this file ahead of each source file instead.
 */
#ifndef MODEL_KERNEL_H
#define MODEL_KERNEL_H

#include "nolibc/sys.h"

uint64_t model_now(void);
void model_drop_fd(const int *fd);
bool model_fstat(int fd, struct stat *out);
bool model_lock_byte(int fd, short type, uint64_t at);
int model_range_locked(int fd, int command, uint64_t at, uint64_t length);
long model_syscall(long number, long a, long b, long c, long d);
long model_futex(long number, long word, long operation, long value, long timeout, long other,
                 long value3);
void *model_map(size_t bytes, int protection, int flags, int fd);

#define gs_now model_now
#define gs_fstat model_fstat
#define gs_lock_byte model_lock_byte
#define gs_range_locked model_range_locked
#define gs_syscall model_syscall
#define gs_syscall6 model_futex
#define gs_map model_map
#define gs_drop_fd model_drop_fd

#endif
