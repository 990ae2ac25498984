/*
 * gpu-client [COMMAND...]: a scriptable GPU program. It takes one command from each argument and
 * stops at the first failure; with no arguments it reads commands from stdin. It answers each with
 * a line of JSON that has a `status`. docs/testing.md lists the commands.
 */
#include "client.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NO_SUCH_COMMAND (-1)

int library_flags = RTLD_NOW;

static char members[65536];
static size_t members_length;

void *find_symbol(void **library, const char *file, const char *name)
{
    if (!*library)
        *library = dlopen(file, library_flags);
    void *symbol = *library ? dlsym(*library, name) : NULL;
    if (!symbol) {
        fprintf(stderr, "gpu-client: %s\n", dlerror());
        exit(127);
    }
    return symbol;
}

const char *word(char **rest, const char *otherwise)
{
    *rest += strspn(*rest, " ");
    char *start = *rest;
    *rest += strcspn(start, " ");
    if (**rest)
        *(*rest)++ = '\0';
    return *start ? start : otherwise;
}

uint64_t number(char **rest)
{
    char *unit;
    uint64_t value = strtoull(word(rest, "0"), &unit, 0);
    return value << (*unit == 'k' ? 10 : *unit == 'm' ? 20 : *unit == 'g' ? 30 : 0);
}

void tell(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(members + members_length, sizeof members - members_length, format, arguments);
    va_end(arguments);
    members_length += strlen(members + members_length);
}

int run_command(char *line)
{
    const struct command *tables[] = {cuda_commands,  nvml_commands, process_commands,
                                      chaos_commands, data_commands, NULL};
    const char *name = word(&line, "");
    members[members_length = 0] = '\0';
    for (const struct command **table = tables; *table; table++)
        for (const struct command *command = *table; command->name; command++)
            if (strcmp(command->name, name) == 0)
                return command->run(&line);
    return NO_SUCH_COMMAND;
}

int answer(int status)
{
    printf("{\"status\":%d%s}\n", status, members);
    fflush(stdout);
    return status;
}

int main(int argc, char **argv)
{
    char line[1024];
    for (int i = 1; i < argc; i++) {
        snprintf(line, sizeof line, "%s", argv[i]);
        if (answer(run_command(line)))
            return 1;
    }
    while (argc == 1 && fgets(line, sizeof line, stdin)) {
        line[strcspn(line, "\r\n")] = '\0';
        answer(run_command(line));
    }
    return 0;
}
