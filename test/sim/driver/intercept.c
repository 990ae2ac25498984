/* Catches the driver's ioctls with seccomp user notification, and answers them. */
#include "driver.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__x86_64__)
#define OWN_ARCH AUDIT_ARCH_X86_64
#else
#define OWN_ARCH AUDIT_ARCH_AARCH64
#endif

#define LARGEST_ARGUMENT 16384
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))

struct stall {
    LIST_ENTRY(stall) link;
    struct call call;
    bool done;
    int error;
};

static LIST_HEAD(, stall) stalls;

/* The filter passes us only requests that could be NVIDIA's; other calls are not slowed. */
int listen_to_own_ioctls(void)
{
    struct sock_filter steps[] = {
        LOAD(arch),
        BPF_JUMP(BPF_JMP | BPF_JEQ, OWN_ARCH, 0, 11),
        LOAD(nr),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_openat, 0, 2),
        LOAD(args[2]),
        BPF_JUMP(BPF_JMP | BPF_JEQ, GPU_NODE_FLAGS, 8, 7),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_ioctl, 0, 6),
        LOAD(args[1]),
        BPF_JUMP(BPF_JMP | BPF_JEQ, UVM_INITIALIZE, 5, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, UVM_DEINITIALIZE, 4, 0),
        BPF_JUMP(BPF_JMP | BPF_JGT, 0xff, 0, 3), /* the other UVM requests are bare numbers */
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0xff00),
        BPF_JUMP(BPF_JMP | BPF_JEQ, NV_IOCTL_MAGIC << 8, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
    };
    struct sock_fprog filter = {.len = COUNT_OF(steps), .filter = steps};
    /* Without WAIT_KILLABLE_RECV (Linux 5.19), a signal would repeat a call that took effect. */
    long listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                            SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW |
                                SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
                            &filter);
    if (listener < 0)
        die("cannot intercept ioctl (it takes root and Linux 5.19, and does not nest)");
    return (int)listener;
}

/* Fails, harmlessly, if the caller was killed meanwhile. */
static void reply(const struct call *call, int error, uint32_t flags)
{
    struct seccomp_notif_resp response = {.id = call->id, .error = -error, .flags = flags};
    ioctl(call->listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

static bool still_waiting(const struct call *call)
{
    return ioctl(call->listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0;
}

static void stall(const struct call *call, bool done, int error)
{
    struct stall *held = zeroed(sizeof *held);
    *held = (struct stall){.call = *call, .done = done, .error = error};
    held->call.listener = dup(call->listener);
    LIST_INSERT_HEAD(&stalls, held, link);
}

/* The argument of an escape, out of its wrapper if it came in one. */
struct argument {
    struct nv_ioctl_xfer_t is;
    _Alignas(uint64_t) char bytes[LARGEST_ARGUMENT];
};

static int fetch_argument(const struct call *call, struct argument *argument)
{
    struct nv_ioctl_xfer_t *is = &argument->is;
    *is = (struct nv_ioctl_xfer_t){_IOC_NR(call->request), _IOC_SIZE(call->request), call->address};
    if (is->cmd == NV_ESC_IOCTL_XFER_CMD) {
        if (is->size != sizeof *is)
            return EINVAL;
        if (!copy_in(call, is, call->address, sizeof *is))
            return EFAULT;
    }
    if (is->size > LARGEST_ARGUMENT)
        return EINVAL;
    return copy_in(call, argument->bytes, is->ptr, is->size) ? 0 : EFAULT;
}

static int run_on_device(const struct call *call, struct argument *argument, uint32_t status)
{
    const struct nv_ioctl_xfer_t *is = &argument->is;
    int error = run_escape(call, is->cmd, argument->bytes, is->size, status);
    return error || copy_out(call, is->ptr, argument->bytes, is->size) ? error : EFAULT;
}

static void answer_open(const struct call *call, bool may_fail)
{
    struct gpu *gpu = gpu_being_opened(call);
    if (!gpu)
        return reply(call, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE);
    struct fault fault = may_fail ? take_fault(EVENT_OPEN, 0, call->thread) : (struct fault){0};
    if (fault.effect == EFFECT_STALL_BEFORE || fault.effect == EFFECT_STALL_AFTER)
        return stall(call, false, 0);
    if (fault.effect != EFFECT_NONE)
        return reply(call, fault.effect == EFFECT_ERRNO ? (int)fault.value : EIO, 0);
    int fd = open_gpu_node(gpu);
    struct seccomp_notif_addfd addfd = {.id = call->id,
                                        .flags = SECCOMP_ADDFD_FLAG_SEND,
                                        .srcfd = (uint32_t)fd,
                                        .newfd_flags = O_CLOEXEC};
    if (ioctl(call->listener, SECCOMP_IOCTL_NOTIF_ADDFD, &addfd) < 0)
        reply(call, errno, 0);
    close(fd);
}

static void answer(struct call *call, bool may_fail)
{
    static struct argument argument;
    if (call->opens)
        return answer_open(call, may_fail);
    enum device device = identify(call->thread, call->fd, &call->file);
    if (device == DEVICE_OTHER)
        return reply(call, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE);

    uint32_t escape = call->request, selector;
    if (device == DEVICE_UVM) {
        selector = mapping_selector(call);
    } else {
        int error = fetch_argument(call, &argument);
        if (error)
            return reply(call, error, 0);
        escape = argument.is.cmd;
        selector = selector_of(escape, argument.bytes);
    }
    if (settings.trace)
        fprintf(stderr, "gpu-sim: thread %d: call %#x %#x\n", call->thread, escape, selector);

    struct fault fault = may_fail ? take_fault(escape, selector, call->thread) : (struct fault){0};
    if (fault.effect == EFFECT_ERRNO)
        return reply(call, (int)fault.value, 0);
    if (fault.effect == EFFECT_STALL_BEFORE)
        return stall(call, false, 0);

    advance_clocks();
    uint32_t status = fault.effect == EFFECT_STATUS ? fault.value : NV_OK;
    int error =
        device == DEVICE_UVM ? run_uvm(call, status) : run_on_device(call, &argument, status);
    note_peaks(call);
    if (fault.effect == EFFECT_STALL_AFTER)
        return stall(call, true, error);
    reply(call, error, 0);
}

void answer_next_call(int listener)
{
    struct seccomp_notif notice = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &notice) < 0)
        return;
    struct call call = {
        .listener = listener,
        .id = notice.id,
        .thread = (pid_t)notice.pid,
        .fd = (int)notice.data.args[0],
        .request = (uint32_t)notice.data.args[1],
        .opens = notice.data.nr == SYS_openat,
        .address = notice.data.args[notice.data.nr == SYS_openat ? 1 : 2],
    };
    answer(&call, true);
}

void release_stalled_calls(void)
{
    struct stall *held = LIST_FIRST(&stalls);
    LIST_INIT(&stalls);
    for (struct stall *next; held; held = next) {
        next = LIST_NEXT(held, link);
        if (held->done)
            reply(&held->call, held->error, 0);
        else if (still_waiting(&held->call))
            answer(&held->call, false);
        close(held->call.listener);
        free(held);
    }
}

unsigned stalled_calls(void)
{
    unsigned count = 0;
    struct stall *held;
    LIST_FOREACH(held, &stalls, link)
    count += still_waiting(&held->call);
    return count;
}
