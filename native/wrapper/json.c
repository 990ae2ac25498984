#include "wrapper/json.h"

#include <stdlib.h>
#include <string.h>

#define SPACE " \t\r\n"

static const char *skip_space(const char *at)
{
    return at + strspn(at, SPACE);
}

/* The skip functions return the byte after the value, or NULL if the text ends first. */
static const char *skip_string(const char *at)
{
    for (at++; *at != '"'; at++) {
        if (*at == '\\')
            at++;
        if (*at == '\0')
            return NULL;
    }
    return at + 1;
}

static const char *skip_brackets(const char *at)
{
    size_t depth = 0;
    do {
        at = strpbrk(at, "\"[]{}");
        if (at == NULL)
            return NULL;
        if (*at == '"') {
            at = skip_string(at);
            continue;
        }
        depth = *at == '[' || *at == '{' ? depth + 1 : depth - 1;
        at++;
    } while (at != NULL && depth > 0);
    return at;
}

static struct json value_at(const char *at)
{
    const char *start = skip_space(at);
    const char *end = NULL;
    if (*start == '"')
        end = skip_string(start);
    else if (*start == '[' || *start == '{')
        end = skip_brackets(start);
    else
        end = start + strcspn(start, SPACE ",:]}");
    return end == NULL || end == start ? (struct json){0} : (struct json){start, end};
}

bool json_starts_with(struct json value, char bracket)
{
    return value.start != NULL && *value.start == bracket;
}

struct json json_document(const char *text)
{
    struct json root = value_at(text);
    return json_starts_with(root, '{') && root.end[-1] == '}' ? root : (struct json){0};
}

bool json_next(struct json parent, struct json_item *item)
{
    if (!json_starts_with(parent, '{') && !json_starts_with(parent, '['))
        return false;

    const char *separator = parent.start;
    if (item->value.start != NULL) {
        separator = skip_space(item->value.end);
        if (*separator != ',')
            return false;
    }
    if (json_starts_with(parent, '{')) {
        item->key = value_at(separator + 1);
        if (!json_starts_with(item->key, '"'))
            return false;
        separator = skip_space(item->key.end);
        if (*separator != ':')
            return false;
    }
    item->value = value_at(separator + 1);
    return item->value.start != NULL && item->value.end < parent.end;
}

struct json json_member(struct json object, const char *key)
{
    struct json found = {0};
    for (struct json_item item = {0}; json_next(object, &item);) {
        if (strcmp(json_text(item.key).chars, key) == 0)
            found = item.value; /* with duplicate keys the last one wins, as in runc */
    }
    return found;
}

/* Reads the escape after a backslash. Whatever is not printable ASCII becomes '?'. */
static char unescape(const char **at, const char *end)
{
    char letter = *(*at)++;
    if (letter == '"' || letter == '\\' || letter == '/')
        return letter;
    char digits[5] = {0};
    if (letter != 'u' || end - *at < 4)
        return '?';
    memcpy(digits, *at, 4);
    *at += 4;
    long code = strtol(digits, NULL, 16);
    return (char)(code >= ' ' && code <= '~' ? code : '?');
}

struct json_text json_text(struct json string)
{
    struct json_text text = {{0}};
    if (!json_starts_with(string, '"'))
        return text;

    const char *at = string.start + 1;
    const char *end = string.end - 1;
    for (size_t length = 0; at < end && length < sizeof text.chars - 1; length++) {
        text.chars[length] = *at++;
        if (text.chars[length] == '\\')
            text.chars[length] = unescape(&at, end);
    }
    return text;
}

void json_write_string(FILE *out, const char *text)
{
    fputc('"', out);
    for (const unsigned char *at = (const unsigned char *)text; *at != '\0'; at++) {
        if (*at == '"' || *at == '\\')
            fprintf(out, "\\%c", *at);
        else if (*at < ' ')
            fprintf(out, "\\u%04x", *at);
        else
            fputc(*at, out);
    }
    fputc('"', out);
}
