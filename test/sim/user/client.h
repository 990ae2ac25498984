/* What the files of gpu-client share. */
#ifndef SIM_CLIENT_H
#define SIM_CLIENT_H

#include "old_glibc.h"

#include <stdint.h>

/* A command takes its arguments from the rest of the line, and returns a status: 0 is success. */
struct command {
    const char *name;
    int (*run)(char **rest);
};
extern const struct command cuda_commands[], nvml_commands[], process_commands[], chaos_commands[],
    data_commands[];

struct block;
struct block *block_with_id(unsigned id);
void forget_contents(unsigned id);
#define MAX_BLOCKS 65536

extern int library_flags;
void *find_symbol(void **library, const char *file, const char *name);

/* The function of that name in a library that is opened on first use, as frameworks do. */
extern void *cuda_library;
#define CUDA(name) ((__typeof__(name) *)find_symbol(&cuda_library, "libcuda.so.1", #name))

const char *word(char **rest, const char *otherwise);
uint64_t number(char **rest); /* with an optional k, m or g; 0 if absent */

/* Adds members to the JSON object that answers the running command. */
__attribute__((format(printf, 1, 2))) void tell(const char *format, ...);

int run_command(char *line);
int answer(int status);

#endif
