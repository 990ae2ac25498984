/*
 * Locates values in JSON text without building a tree, so that the text can be edited with every
 * other byte kept. Looking inside a value that is absent, or of the wrong type, finds nothing.
 */
#ifndef GPUSLICE_WRAPPER_JSON_H
#define GPUSLICE_WRAPPER_JSON_H

#include <stdbool.h>
#include <stdio.h>

/* The bytes of one value. Both pointers are NULL if it is absent. */
struct json {
    const char *start;
    const char *end;
};

/* An iterator over an array or object. Zero it, then call json_next until that returns false. */
struct json_item {
    struct json key; /* absent in an array */
    struct json value;
};

/* The object that a NUL-terminated text holds; absent if its brackets or quotes do not close. */
struct json json_document(const char *text);

bool json_starts_with(struct json value, char bracket);
bool json_next(struct json parent, struct json_item *item);
struct json json_member(struct json object, const char *key);

/* A string's first 511 bytes, unescaped, for comparing with ASCII. Empty for any other value. */
struct json_text {
    char chars[512];
};
struct json_text json_text(struct json string);

void json_write_string(FILE *out, const char *text);

#endif
