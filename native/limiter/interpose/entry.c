/*
 * The limiter's exported functions, which exports.map lists. The library is preloaded, so these
 * definitions come before libc's in every process of a slice. Each passes the program's call on to
 * the next definition, so a library that hooks the same function sees what it would see without us.
 */
#include "limiter/interpose/dispatch.h"
#include "limiter/interpose/init.h"
#include "limiter/memory/view.h"
#include "nolibc/loader.h"
#include "nolibc/sys.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <sys/ioctl.h>

#define EXPORT __attribute__((visibility("default")))

typedef int ioctl_function(int fd, unsigned long request, ...);

static void *next_ioctl; /* the first definition after ours: a hook's, or libc's */
static void *libc_ioctl; /* set when libc's symbol is patched */

/* The request that this thread is passing on to next_ioctl, or 0. */
static __thread unsigned long request_in_progress __attribute__((tls_model("initial-exec")));

/* Another library's constructor may call us before ours has run. */
static ioctl_function *find_next_ioctl(void)
{
    if (!GS_LOAD(next_ioctl))
        GS_STORE(next_ioctl, gs_loader_next("ioctl"));
    return GS_LOAD(next_ioctl);
}

/*
 * Takes glibc's locks now, so that ioctl need not. It may be called where they cannot be taken: in
 * a signal handler, in a fork handler, or in the child of a process with threads.
 */
__attribute__((constructor)) static void on_load(void)
{
    find_next_ioctl();
    gs_init_early();
}

/* Returns a negative errno on failure, as the rest of the limiter expects. */
static long call_through(ioctl_function *function, const struct gs_call *call)
{
    int result = function(call->fd, call->request, call->argument);
    return result == -1 && errno > 0 ? -errno : result;
}

static long forward_to_next(const struct gs_call *call)
{
    unsigned long outer = request_in_progress;
    request_in_progress = call->request;
    long result = call_through(find_next_ioctl(), call);
    request_in_progress = outer;
    return result;
}

static long forward_to_libc(const struct gs_call *call)
{
    return call_through(GS_LOAD(libc_ioctl), call);
}

/* Returns as libc does: -1 and errno on failure. */
static int dispatch(const struct gs_call *call)
{
    long result = gs_dispatch_ioctl(call);
    if (!gs_failed(result))
        return (int)result;
    errno = (int)-result;
    return -1;
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (!gs_dispatch_may_concern_us(request))
        return find_next_ioctl()(fd, request, argument);
    return dispatch(&(struct gs_call){fd, request, argument, forward_to_next});
}

/*
 * What libc's own symbol resolves to once it is patched. Its callers asked for libc's function, so
 * no hook comes after it. One of them may be a hook that we have just called, and that found this
 * function with RTLD_NEXT; that call must not be accounted for twice.
 */
static int patched_libc_ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (!gs_dispatch_may_concern_us(request) || request == request_in_progress)
        return ((ioctl_function *)GS_LOAD(libc_ioctl))(fd, request, argument);
    return dispatch(&(struct gs_call){fd, request, argument, forward_to_libc});
}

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
 * table to point at our function. Programs that never use the flag pay nothing.
 */
static bool patch_libc_once(void)
{
    static bool done;
    find_next_ioctl(); /* while libc's symbol is still its own */
    if (!GS_LOAD(done))
        GS_STORE(done, gs_loader_patch_libc("ioctl", (void *)patched_libc_ioctl, &libc_ioctl));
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
