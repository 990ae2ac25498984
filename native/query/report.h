/* Prints what NVML says as one line of JSON. hook/gpu/report.ts reads it. */
#ifndef GPUSLICE_QUERY_REPORT_H
#define GPUSLICE_QUERY_REPORT_H

#include "query/library.h"

#include <stdio.h>

/* Where the reports go. */
extern FILE *out;

/* Each level includes those before it. */
enum detail {
    DETAIL_INVENTORY,
    DETAIL_USAGE,
    DETAIL_TOPOLOGY
};

void print_report(enum detail detail);
void print_failed_call(struct result result);
void print_failed_load(const char *reason);

#endif
