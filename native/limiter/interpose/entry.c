/*
 * The limiter's exported functions, which exports.map lists. The library is preloaded, so these
 * definitions take the place of libc's in every process of a slice.
 */
#include "limiter/interpose/dispatch.h"
#include "limiter/interpose/init.h"
#include "limiter/memory/managed.h"
#include "limiter/memory/view.h"
#include "nolibc/loader.h"
#include "nolibc/sys.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <sys/ioctl.h>

#define EXPORT __attribute__((visibility("default")))
#define EXPORT_AS(function) __attribute__((visibility("default"), alias(#function)))

/* Converts a raw system call result (a negative errno) to libc's convention (-1 and errno). */
static long with_errno(long result)
{
    if (!gs_failed(result))
        return result;
    errno = (int)-result;
    return -1;
}

static int limited_ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    struct gs_call call = {fd, request, va_arg(arguments, void *)};
    va_end(arguments);
    return (int)with_errno(gs_dispatch_ioctl(&call));
}

static void *limited_mmap(void *at, size_t bytes, int protection, int flags, int fd, off_t offset)
{
    struct gs_mapping mapping = {(uintptr_t)at, bytes, protection, flags, fd, offset};
    return (void *)with_errno(gs_managed_map(&mapping));
}

static int limited_munmap(void *at, size_t bytes)
{
    return (int)with_errno(gs_managed_unmap((uintptr_t)at, bytes));
}

EXPORT_AS(limited_ioctl) __typeof__(ioctl) ioctl;
EXPORT_AS(limited_mmap) __typeof__(mmap) mmap;
EXPORT_AS(limited_mmap) __typeof__(mmap64) mmap64;
EXPORT_AS(limited_munmap) __typeof__(munmap) munmap;

bool gpuslice_view(const uint8_t uuid[GS_UUID_BYTES], struct gs_slice_view *view)
{
    return gs_init() && gs_view_slice(uuid, view);
}

/* Without this, gcc's ASan exits when it finds a library loaded ahead of its own. */
EXPORT const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

/*
 * A library opened with RTLD_DEEPBIND resolves symbols in its own dependencies first, so it would
 * get libc's ioctl and bypass the limiter. The first such dlopen therefore patches libc's symbol
 * table to point at our functions. Programs that never use the flag pay nothing.
 */
static bool patch_libc_once(void)
{
    static bool done;
    if (!GS_LOAD(done))
        GS_STORE(done, gs_loader_patch_libc("ioctl", (void *)limited_ioctl) &&
                           gs_loader_patch_libc("mmap", (void *)limited_mmap) &&
                           gs_loader_patch_libc("mmap64", (void *)limited_mmap) &&
                           gs_loader_patch_libc("munmap", (void *)limited_munmap));
    return GS_LOAD(done);
}

/* Before glibc 2.34, a program that does not link libdl has no dlopen but ours. */
static void *no_dlopen(void)
{
    return NULL;
}

struct dlopen_plan { /* returned in two registers */
    void *function;
    long flags;
};

/* Called by the assembly below. Returns the real dlopen, and the flags to call it with. */
__attribute__((used)) struct dlopen_plan gs_plan_dlopen(int flags)
{
    static void *real;
    if (!GS_LOAD(real))
        GS_STORE(real, gs_loader_next("dlopen"));
    /* If a security policy forbids the patch, drop the flag so that the limit still holds. */
    if ((flags & RTLD_DEEPBIND) && !patch_libc_once())
        flags &= ~RTLD_DEEPBIND;
    return (struct dlopen_plan){GS_LOAD(real) ? GS_LOAD(real) : (void *)no_dlopen, flags};
}

/*
 * Our dlopen. The real one finds its caller's search path and namespace from its return address, so
 * it must be reached by a jump that leaves that address alone. C cannot guarantee one.
 */
__asm__(".pushsection .text\n"
        ".globl dlopen\n"
        ".type dlopen, %function\n"
        ".balign 16\n"
        "dlopen:\n"
        ".cfi_startproc\n"
#if defined(__x86_64__)
        "endbr64\n"
        "push %rdi\n"
        ".cfi_adjust_cfa_offset 8\n"
        "mov %esi, %edi\n"
        "call gs_plan_dlopen\n"
        "pop %rdi\n"
        ".cfi_adjust_cfa_offset -8\n"
        "mov %edx, %esi\n"
        "jmp *%rax\n"
#else
        "hint 34\n" /* bti c */
        "stp x0, x30, [sp, -16]!\n"
        ".cfi_adjust_cfa_offset 16\n"
        ".cfi_rel_offset x30, 8\n"
        "mov w0, w1\n"
        "bl gs_plan_dlopen\n"
        "mov x16, x0\n"
        "ldp x0, x30, [sp], 16\n"
        ".cfi_adjust_cfa_offset -16\n"
        ".cfi_restore x30\n"
        "br x16\n"
#endif
        ".cfi_endproc\n"
        ".size dlopen, . - dlopen\n"
        ".popsection\n");
