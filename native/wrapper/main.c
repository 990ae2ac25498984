/*
 * gpuslice-runtime, a wrapper around runc or crun for engines that have no hook directory. When it
 * is asked to create a container that may have a GPU or ask for a slice, it adds gpuslice's hooks
 * to the OCI config. Then it execs the real runtime, with the same arguments, descriptors and
 * signal state.
 *
 * `gpuslice-runtime precreate` makes the same edit from stdin to stdout, as a Podman precreate
 * hook.
 */
#include "wrapper/hooks.h"
#include "wrapper/invocation.h"
#include "wrapper/names.h"
#include "wrapper/needs_hook.h"
#include "wrapper/settings.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Returns the whole stream as a string, which the caller frees; or NULL. */
static char *read_text(FILE *in)
{
    char *text = NULL;
    size_t capacity = 0;
    if (getdelim(&text, &capacity, '\0', in) < 0 || ferror(in)) {
        free(text);
        return NULL;
    }
    return text;
}

/* Refuses a container that needs the hook and cannot have it, but not one that only might. */
static bool goes_to_hook(const struct container *container, const struct invocation *call,
                         struct settings *settings)
{
    enum request request = find_request(container);
    bool has_gpu = may_have_gpu(container, settings->runtime);
    bool asks = request == REQUEST_CERTAIN || (request == REQUEST_IF_GPU && has_gpu);
    if (request == REQUEST_NONE && !has_gpu)
        return false;

    if (settings->problem != NULL) {
        if (asks || has_gpu)
            fail(call,
                 "cannot read %s (%s), which containers with a GPU or a request need; "
                 "fix that, or run `gpuslice install` again",
                 settings->file, settings->problem);
        return false;
    }
    if (strcmp(settings->hook, "none") == 0) {
        if (asks)
            fail(call, "this container asks for a GPU slice, but gpuslice was uninstalled; "
                       "remove the request, or run `gpuslice install` again");
        return false;
    }
    if (asks && starts_with(basename(settings->runtime), "runsc"))
        fail(call,
             "this container asks for a GPU slice, but %s is gVisor, whose containers gpuslice "
             "cannot limit; use runc or crun, or remove the request",
             settings->runtime);
    if (find_hook(settings))
        return true;
    if (asks || has_gpu)
        fail(call,
             "cannot run %s, which containers with a GPU or a request need; "
             "run `gpuslice install` again, or set hook=PATH in %s",
             *settings->hook != '\0' ? settings->hook : "gpuslice", settings->file);
    return false;
}

/* Returns the config with the hooks added, which the caller frees; NULL if it needs no change. */
static char *edit_config(const char *text, const struct invocation *call, struct settings *settings)
{
    struct json config = json_document(text);
    if (config.start == NULL)
        fail(call, "the OCI config is not a JSON object; check the program that wrote the bundle");

    struct container container = read_container(config);
    if (!goes_to_hook(&container, call, settings))
        return NULL;

    char *edited = add_hooks(text, settings);
    if (edited == NULL)
        fail(call, "out of memory while editing the OCI config; free some memory and try again");
    if (strcmp(edited, text) != 0)
        return edited;
    free(edited);
    return NULL;
}

/* Replaces a file by rename, keeping its mode and owner. Returns 0 or an errno. */
static int replace_file(const char *path, const char *text)
{
    struct stat old;
    char temporary[PATH_MAX];
    if (snprintf(temporary, sizeof temporary, "%s.XXXXXX", path) >= PATH_MAX)
        return ENAMETOOLONG;
    int fd = stat(path, &old) == 0 ? mkstemp(temporary) : -1;
    if (fd < 0)
        return errno;

    /* Only root can change a file's owner. For other users it is fine to own the new file. */
    bool written = dprintf(fd, "%s", text) >= 0 && fchmod(fd, old.st_mode & ACCESSPERMS) == 0 &&
                   (fchown(fd, old.st_uid, old.st_gid) == 0 || errno == EPERM || errno == EINVAL);
    int error = written ? 0 : errno;
    if (close(fd) != 0 || (written && rename(temporary, path) != 0))
        error = errno;
    if (error != 0)
        unlink(temporary);
    return error;
}

static void edit_bundle(const struct invocation *call, struct settings *settings)
{
    char path[PATH_MAX];
    if (*call->config == '/')
        snprintf(path, sizeof path, "%s", call->config);
    else
        snprintf(path, sizeof path, "%s/%s", call->bundle, call->config);

    FILE *file = fopen(path, "re");
    if (file == NULL && errno == ENOENT)
        return; /* The runtime will report it, or was only asked for --help. */
    char *text = file == NULL ? NULL : read_text(file);
    if (text == NULL)
        fail(call, "cannot read %s: %s; check the bundle", path,
             file != NULL && feof(file) ? "it is empty" : strerror(errno));
    fclose(file);

    char *edited = edit_config(text, call, settings);
    int error = edited == NULL ? 0 : replace_file(path, edited);
    if (error != 0)
        fail(call, "cannot add hooks to %s: %s; the bundle's directory must be writable", path,
             strerror(error));
    free(edited);
    free(text);
}

static int edit_stream(struct settings *settings)
{
    /* Podman discards this hook's stderr, so errors also go to Podman's own. */
    char parent_stderr[32];
    snprintf(parent_stderr, sizeof parent_stderr, "/proc/%d/fd/2", getppid());
    const struct invocation *call =
        &(struct invocation){.log = parent_stderr, .log_format = "text"};

    char *text = read_text(stdin);
    if (text == NULL)
        fail(call, "precreate takes an OCI config on stdin");
    char *edited = edit_config(text, call, settings);
    bool written = fputs(edited != NULL ? edited : text, stdout) >= 0 && fflush(stdout) == 0;
    free(edited);
    free(text);
    return written ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    if (argc < 1)
        return EXIT_FAILURE;
    struct invocation call = read_invocation(argv);
    struct settings settings;
    read_settings(&settings);

    if (argc == 2 && strcmp(argv[1], "precreate") == 0)
        return edit_stream(&settings);

    if (!find_runtime(&settings))
        fail(&call, "cannot find the container runtime %s; install it, or set runtime=PATH in %s",
             *settings.runtime != '\0' ? settings.runtime : "runc or crun", settings.file);
    if (call.creates_container)
        edit_bundle(&call, &settings);

    argv[0] = settings.runtime;
    execv(settings.runtime, argv);
    fail(&call, "cannot run the container runtime %s: %s; reinstall it", settings.runtime,
         strerror(errno));
}
