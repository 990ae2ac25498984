#include "wrapper/invocation.h"

#include "wrapper/json.h"
#include "wrapper/names.h"

#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char *const CREATING_COMMANDS[] = {"create", "run", "restore", NULL};
static const char *const OTHER_COMMANDS[] = {
    "checkpoint", "delete", "events", "exec",  "features", "kill",   "list", "pause",
    "ps",         "resume", "spec",   "start", "state",    "update", NULL,
};

/* If *arg is the option -NAME or --NAME, stores its value and moves *arg to the last word used. */
static bool take_option(char ***arg, const char *name, const char **value)
{
    const char *word = **arg + strspn(**arg, "-");
    if (word == **arg || !starts_with(word, name))
        return false;

    const char *rest = word + strlen(name);
    if (*rest == '=')
        *value = rest + 1;
    else if (*rest == '\0' && (*arg)[1] != NULL)
        *value = *++*arg;
    else
        return false;
    return true;
}

struct invocation read_invocation(char **argv)
{
    struct invocation call = {.bundle = ".", .config = "config.json", .log_format = "text"};
    const char *root = NULL;

    /* Find the subcommand by name, not position: an option that we do not know may take a value. */
    char **arg = argv + 1;
    for (; *arg != NULL && !is_one_of(*arg, CREATING_COMMANDS); arg++) {
        if (is_one_of(*arg, OTHER_COMMANDS))
            return call;
        (void)(take_option(&arg, "log", &call.log) ||
               take_option(&arg, "log-format", &call.log_format) ||
               take_option(&arg, "root", &root));
    }

    call.creates_container = *arg != NULL;
    for (; *arg != NULL; arg++) {
        (void)(take_option(&arg, "bundle", &call.bundle) || take_option(&arg, "b", &call.bundle) ||
               take_option(&arg, "config", &call.config) || take_option(&arg, "f", &call.config));
    }
    return call;
}

static void append_to_log(const struct invocation *call, const char *message)
{
    FILE *log = fopen(call->log, "ae");
    if (log == NULL)
        return;

    if (strcmp(call->log_format, "json") == 0) {
        char stamp[32];
        struct tm utc;
        time_t now = time(NULL);
        strftime(stamp, sizeof stamp, "%FT%TZ", gmtime_r(&now, &utc));
        fprintf(log, "{\"level\":\"error\",\"time\":\"%s\",\"msg\":", stamp);
        json_write_string(log, message);
        fputs("}\n", log);
    } else {
        fprintf(log, "%s\n", message);
    }
    fclose(log);
}

void fail(const struct invocation *call, const char *format, ...)
{
    char message[3 * PATH_MAX] = "gpuslice: ";
    size_t used = strlen(message);
    va_list values;
    va_start(values, format);
    vsnprintf(message + used, sizeof message - used, format, values);
    va_end(values);

    fprintf(stderr, "%s\n", message);
    if (call->log != NULL)
        append_to_log(call, message);
    exit(EXIT_FAILURE);
}
