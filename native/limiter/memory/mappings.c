#include "limiter/memory/mappings.h"

/* A line of /proc/self/maps starts "START-END PERMISSIONS OFFSET ", with hexadecimal numbers. */
enum field {
    START,
    END,
    PERMISSIONS,
    OFFSET,
    REST
};

struct line {
    enum field field;
    uint64_t values[REST];
};

static void parse(struct line *line, char c)
{
    if (line->field == REST)
        return;
    uint64_t *value = &line->values[line->field];
    if (c == (line->field == START ? '-' : ' '))
        line->field++;
    else if (line->field == PERMISSIONS)
        *value = (uint64_t)c; /* the last letter remains: 's' for shared, 'p' for private */
    else
        *value = *value << 4 | (uint64_t)(c <= '9' ? c - '0' : c - 'a' + 10);
}

/* The driver accepts only shared mappings whose offset in the file is their own address. */
static bool is_uvm(const struct line *line)
{
    return line->values[PERMISSIONS] == 's' && line->values[OFFSET] == line->values[START];
}

void gs_mappings_visit_gaps(void (*visit)(struct gs_range gap))
{
    /* A static buffer would cost every program another mapping at its start. */
    char text[1024] = {0};
    /* Unlike /proc/self, this still lists the mappings after the main thread has exited. */
    GS_SCOPED_FD int fd = gs_open("/proc/thread-self/maps", O_RDONLY);
    struct line line = {0};
    uint64_t gap_start = 0;
    long length = 0;
    while ((length = gs_syscall(SYS_read, fd, (long)text, sizeof text, 0)) > 0) {
        for (long i = 0; i < length; i++) {
            if (text[i] != '\n') {
                parse(&line, text[i]);
                continue;
            }
            if (is_uvm(&line)) {
                if (gap_start < line.values[START])
                    visit((struct gs_range){gap_start, line.values[START]});
                gap_start = line.values[END];
            }
            line = (struct line){0};
        }
    }
    if (length == 0)
        visit((struct gs_range){gap_start, UINT64_MAX});
}
