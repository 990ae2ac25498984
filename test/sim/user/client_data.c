/* gpu-client's commands for the contents of blocks. It knows what each block must hold. */
#include "../abi_mappings.h"
#include "client.h"
#include "cuda.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#define STEP_NS_PER_BYTE 2
#define COPY_NS_PER_BYTE 4
#define WRONG_CONTENTS (-2)

/* The pattern of a seed, after a number of steps. Fresh memory has that of seed 0. */
static struct contents {
    uint64_t seed, steps;
} contents[MAX_BLOCKS];

void forget_contents(unsigned id)
{
    if (contents[id].seed || contents[id].steps)
        contents[id] = (struct contents){0};
}

static unsigned block_id(char **rest)
{
    return number(rest) % MAX_BLOCKS;
}

/* No two words of a block are equal, so one in the wrong place is noticed. */
static uint64_t pattern(uint64_t seed, uint64_t index)
{
    return seed ? ((seed << 40) + index) * 0x9e3779b97f4a7c15ULL : 0;
}

static int write_block(char **rest)
{
    unsigned id = block_id(rest);
    uint64_t seed = number(rest);
    size_t bytes = CUDA(simSize)(block_with_id(id));
    uint64_t *words = calloc(1, bytes + 1);
    if (!words)
        return CUDA_OUT_OF_MEMORY;
    for (size_t i = 0; i < bytes / sizeof *words; i++)
        words[i] = pattern(seed, i);
    contents[id] = (struct contents){seed, 0};
    int result = CUDA(cuMemcpyHtoD_v2)(block_with_id(id), words, bytes);
    free(words);
    return result;
}

static uint64_t count_wrong(const uint64_t *words, size_t count, struct contents expected)
{
    uint64_t of_zero = 0, of_one = 1, wrong = 0;
    while (expected.steps--) {
        of_zero = next_value(of_zero);
        of_one = next_value(of_one);
    }
    for (size_t i = 0; i < count; i++)
        wrong += words[i] != pattern(expected.seed, i) * (of_one - of_zero) + of_zero;
    return wrong;
}

/* With a seed and steps, for a block that another process has changed. */
static int check_block(char **rest)
{
    unsigned id = block_id(rest);
    if (**rest) {
        contents[id].seed = number(rest);
        contents[id].steps = number(rest);
    }
    size_t bytes = CUDA(simSize)(block_with_id(id));
    uint64_t *words = malloc(bytes + 1);
    if (!words)
        return CUDA_OUT_OF_MEMORY;
    int result = CUDA(cuMemcpyDtoH_v2)(words, block_with_id(id), bytes);
    uint64_t wrong = result ? 0 : count_wrong(words, bytes / sizeof *words, contents[id]);
    free(words);
    tell(",\"steps\":%" PRIu64 ",\"wrongWords\":%" PRIu64, contents[id].steps, wrong);
    return wrong ? WRONG_CONTENTS : result;
}

static int step_once(unsigned id, uint64_t duration_ns)
{
    struct block *block = block_with_id(id);
    int result = CUDA(simStep)(block, duration_ns ?: CUDA(simSize)(block) * STEP_NS_PER_BYTE);
    contents[id].steps += result == CUDA_OK;
    return result;
}

static int step(char **rest)
{
    unsigned id = block_id(rest);
    uint64_t count = number(rest) ?: 1, duration_ns = number(rest) * 1000000;
    int result = CUDA_OK;
    while (!result && count--)
        result = step_once(id, duration_ns);
    return result;
}

static int copy(char **rest)
{
    unsigned from = block_id(rest), to = block_id(rest);
    uint64_t duration_ns =
        number(rest) * 1000000 ?: CUDA(simSize)(block_with_id(to)) * COPY_NS_PER_BYTE;
    int result = CUDA(simCopy)(block_with_id(to), block_with_id(from), duration_ns);
    if (!result)
        contents[to] = contents[from];
    return result;
}

static struct {
    pthread_t thread;
    unsigned id;
    uint64_t steps;
    int result;
    bool running;
} training;

static void *run_training(void *unused)
{
    while (__atomic_load_n(&training.running, __ATOMIC_RELAXED) && !training.result) {
        training.result = step_once(training.id, 0) ?: CUDA(simWait)(block_with_id(training.id));
        __atomic_add_fetch(&training.steps, !training.result, __ATOMIC_RELAXED);
    }
    return unused;
}

static int training_steps(char **rest)
{
    (void)rest;
    tell(",\"steps\":%" PRIu64, __atomic_load_n(&training.steps, __ATOMIC_RELAXED));
    return __atomic_load_n(&training.result, __ATOMIC_RELAXED);
}

/* In the background: a step, a wait for it, and again. */
static int train(char **rest)
{
    if (__atomic_exchange_n(&training.running, false, __ATOMIC_RELAXED))
        pthread_join(training.thread, NULL);
    if (strcmp(*rest, "stop") == 0)
        return training_steps(rest);
    training.id = block_id(rest);
    training.steps = 0;
    training.result = CUDA_OK;
    training.running = true;
    return pthread_create(&training.thread, NULL, run_training, NULL);
}

const struct command data_commands[] = {
    {"write", write_block}, {"check", check_block},    {"step", step}, {"copy", copy},
    {"train", train},       {"steps", training_steps}, {NULL, NULL},
};
