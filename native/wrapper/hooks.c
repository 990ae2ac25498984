#include "wrapper/hooks.h"

#include "wrapper/json.h"

#include <stdlib.h>
#include <string.h>

#define HOOK_NAME "gpuslice"
/* Without an `env`, a hook inherits the engine's environment, and Node would obey NODE_OPTIONS. */
#define HOOK_ENVIRONMENT "[\"PATH=/usr/sbin:/usr/bin:/sbin:/bin\"]"
/* Hooks wait for one lock to be admitted, and a hundred containers may start at once. */
#define HOOK_TIMEOUT_SECONDS 120

/* Whether one of this stage's hooks is gpuslice. */
static bool lists_hook(struct json hooks, const char *stage)
{
    struct json list = json_member(hooks, stage);
    for (struct json_item item = {0}; json_next(list, &item);) {
        struct json_item program = {0};
        if (!json_next(json_member(item.value, "args"), &program))
            continue;
        struct json_text name = json_text(program.value);
        if (strcmp(basename(name.chars), HOOK_NAME) == 0)
            return true;
    }
    return false;
}

static void write_hook(FILE *out, const char *verb, const struct settings *settings)
{
    fputs("{\"path\":", out);
    json_write_string(out, settings->hook);
    fputs(",\"args\":[\"" HOOK_NAME "\",", out);
    if (*settings->config != '\0') {
        fputs("\"--config\",", out);
        json_write_string(out, settings->config);
        fputc(',', out);
    }
    fprintf(out, "\"hook\",\"%s\"],\"env\":" HOOK_ENVIRONMENT ",\"timeout\":%d}", verb,
            HOOK_TIMEOUT_SECONDS);
}

/*
 * Copies the text up to `parent`'s closing bracket, plus a comma if one is needed, so that the
 * caller can write a new last item. Returns where the uncopied text begins.
 */
static const char *copy_to_end_of(FILE *out, const char *text, struct json parent)
{
    const char *bracket = parent.end - 1;
    fwrite(text, 1, (size_t)(bracket - text), out);
    if (json_next(parent, &(struct json_item){0})) /* it has an item already */
        fputc(',', out);
    return bracket;
}

/* The same, but up to where the value of the member `key` belongs. It is absent or null now. */
static const char *copy_to_member(FILE *out, const char *text, struct json object, const char *key)
{
    struct json old = json_member(object, key);
    if (old.start != NULL) {
        fwrite(text, 1, (size_t)(old.start - text), out);
        return old.end;
    }
    const char *rest = copy_to_end_of(out, text, object);
    fprintf(out, "\"%s\":", key);
    return rest;
}

/* Writes the config with `gpuslice hook VERB` added to hooks.STAGE. No other byte changes. */
static void write_with_hook(FILE *out, const char *text, const char *stage, const char *verb,
                            const struct settings *settings)
{
    struct json config = json_document(text);
    struct json hooks = json_member(config, "hooks");
    struct json list = json_member(hooks, stage);
    const char *rest = text;

    if (lists_hook(hooks, stage) || lists_hook(hooks, verb)) {
        /* Another wrapper in the chain, an earlier run of this bundle, or its author added it. */
    } else if (json_starts_with(list, '[')) {
        rest = copy_to_end_of(out, text, list);
        write_hook(out, verb, settings);
    } else if (json_starts_with(hooks, '{')) {
        rest = copy_to_member(out, text, hooks, stage);
        fputc('[', out);
        write_hook(out, verb, settings);
        fputc(']', out);
    } else {
        rest = copy_to_member(out, text, config, "hooks");
        fprintf(out, "{\"%s\":[", stage);
        write_hook(out, verb, settings);
        fputs("]}", out);
    }
    fputs(rest, out);
}

static char *add_hook(const char *text, const char *stage, const char *verb,
                      const struct settings *settings)
{
    char *result = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&result, &length);
    if (out == NULL)
        return NULL;
    write_with_hook(out, text, stage, verb, settings);
    bool failed = ferror(out) != 0;
    if (fclose(out) != 0 || failed) {
        free(result);
        return NULL;
    }
    return result;
}

char *add_hooks(const char *text, const struct settings *settings)
{
    /*
     * createRuntime hooks run after all prestart hooks. So NVIDIA's prestart hook has mounted the
     * driver by then, even if NVIDIA's runtime runs after this wrapper and adds its hook later.
     */
    char *started = add_hook(text, "createRuntime", "prestart", settings);
    char *stopped = started == NULL ? NULL : add_hook(started, "poststop", "poststop", settings);
    free(started);
    return stopped;
}
