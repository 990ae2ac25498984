#include "wrapper/settings.h"

#include "wrapper/names.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const SYSTEM_DIRECTORIES[] = {
    "/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin", NULL,
};

/* The directories in which `gpuslice install` puts a copy of the wrapper. */
static const char *const ENGINES[] = {"docker", "containerd", "podman", "nvidia", NULL};

#define BLANK " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static void take_setting(const char *line, const char *key, char value[PATH_MAX])
{
    line += strspn(line, BYTE_ORDER_MARK BLANK);
    if (!starts_with(line, key))
        return;
    const char *text = line + strlen(key);
    text += strspn(text, BLANK);
    if (*text++ != '=')
        return;
    text += strspn(text, BLANK);
    size_t length = strcspn(text, "\r\n");
    while (length > 0 && strchr(BLANK, text[length - 1]) != NULL)
        length--;
    snprintf(value, PATH_MAX, "%.*s", (int)length, text);
}

static void copy_dirname(const char *path, char directory[PATH_MAX])
{
    int length = (int)(basename(path) - path);
    snprintf(directory, PATH_MAX, "%.*s", length > 0 ? length - 1 : 0, path);
}

static bool is_installed_copy(const char *self)
{
    char directory[PATH_MAX];
    copy_dirname(self, directory);
    return is_one_of(basename(directory), ENGINES);
}

/* Returns what is wrong with the file, or NULL. */
static const char *read_file(struct settings *settings)
{
    struct stat found;
    if (lstat(settings->file, &found) != 0 && errno == ENOENT)
        return is_installed_copy(settings->self) ? strerror(ENOENT) : NULL;
    if (stat(settings->file, &found) == 0 && !S_ISREG(found.st_mode))
        return "it is not a regular file";
    FILE *file = fopen(settings->file, "re");
    if (file == NULL)
        return strerror(errno);

    const char *problem = NULL;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file) != NULL) {
        if (strchr(line, '\n') == NULL && !feof(file))
            problem = "it is not UTF-8 text, or a line is too long";
        take_setting(line, "runtime", settings->runtime);
        take_setting(line, "hook", settings->hook);
        take_setting(line, "config", settings->config);
    }
    if (ferror(file))
        problem = strerror(errno);
    fclose(file);
    if (problem == NULL && *settings->hook == '\0' && is_installed_copy(settings->self))
        return "it has no line hook=PATH";
    return problem;
}

void read_settings(struct settings *settings)
{
    memset(settings, 0, sizeof *settings);
    if (readlink("/proc/self/exe", settings->self, PATH_MAX - 1) < 0)
        return;
    /* The kernel appends this if an upgrade has replaced the file since the wrapper started. */
    char *replaced = strstr(settings->self, " (deleted)");
    if (replaced != NULL)
        *replaced = '\0';
    if (snprintf(settings->file, PATH_MAX, "%s.conf", settings->self) >= PATH_MAX)
        return;
    settings->problem = read_file(settings);
}

/* An executable file other than the wrapper, which if linked as runc would exec itself for ever. */
static bool is_other_program(const char *path)
{
    struct stat program;
    struct stat self;
    if (*path != '/' || stat(path, &program) != 0 || !S_ISREG(program.st_mode) ||
        access(path, X_OK) != 0)
        return false;
    return stat("/proc/self/exe", &self) != 0 || self.st_ino != program.st_ino ||
           self.st_dev != program.st_dev;
}

static bool find_in(const char *directory, const char *name, char found[PATH_MAX])
{
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", directory, name) >= PATH_MAX ||
        !is_other_program(path))
        return false;
    memcpy(found, path, sizeof path);
    return true;
}

static bool find_in_system(const char *name, char found[PATH_MAX])
{
    for (const char *const *directory = SYSTEM_DIRECTORIES; *directory != NULL; directory++) {
        if (find_in(*directory, name, found))
            return true;
    }
    return false;
}

bool find_runtime(struct settings *settings)
{
    char *runtime = settings->runtime;
    if (*runtime == '\0')
        return find_in_system("runc", runtime) || find_in_system("crun", runtime);
    /* A package change can move it: Debian's runc is in /usr/sbin, and Docker's in /usr/bin. */
    return is_other_program(runtime) || find_in_system(basename(runtime), runtime);
}

bool find_hook(struct settings *settings)
{
    if (*settings->hook != '\0')
        return is_other_program(settings->hook);

    char directory[PATH_MAX];
    copy_dirname(settings->self, directory);
    return find_in(directory, "gpuslice", settings->hook) ||
           find_in_system("gpuslice", settings->hook);
}
