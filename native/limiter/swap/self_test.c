#include "limiter/swap/self_test.h"

#include "limiter/rm/process.h"
#include "limiter/swap/copy_channel.h"

#include <string.h>

#define TEST_BYTES (2ULL << 20)
#define TEST_WORDS (TEST_BYTES / sizeof(uint64_t))

/* Every word differs from every other, and from 0. */
static uint64_t pattern(size_t index)
{
    return (index + 1) * 0x9e3779b97f4a7c15ULL;
}

static enum gs_swap_problem round_trip(struct gs_swap_device *device, uint32_t video,
                                       const struct gs_host_pages *host)
{
    struct gs_copy_end on_card = {.handle = video};
    struct gs_copy_end on_host = {.handle = host->handle};
    uint64_t *words = host->at;
    for (size_t i = 0; i < TEST_WORDS; i++)
        words[i] = pattern(i);
    if (!gs_copy_channel_copy(device, on_card, on_host, TEST_BYTES))
        return GS_SWAP_DRIVER_FAILED;
    memset(words, 0, TEST_BYTES);
    if (!gs_copy_channel_copy(device, on_host, on_card, TEST_BYTES))
        return GS_SWAP_DRIVER_FAILED;
    for (size_t i = 0; i < TEST_WORDS; i++)
        if (words[i] != pattern(i))
            return GS_SWAP_TEST_FAILED;
    return GS_SWAP_NO_PROBLEM;
}

bool gs_self_test_free(struct gs_swap_device *device)
{
    struct gs_test_objects *test = &device->test;
    if (test->video_handle && !gs_swap_device_free(device, test->video_handle, test->video_parent))
        return false;
    test->video_handle = 0;
    struct gs_host_pages host = {test->pages, TEST_BYTES, test->pages_handle};
    if (host.at && !gs_host_pages_destroy(device, &host))
        return false;
    *test = (struct gs_test_objects){0};
    return true;
}

static enum gs_swap_problem allocate_and_copy(const struct gs_swap_memory *like)
{
    struct gs_swap_device *device = like->device;
    struct gs_host_pages host = {0};
    enum gs_swap_problem problem = gs_host_pages_create(device, TEST_BYTES, &host);
    if (problem)
        return problem;
    device->test = (struct gs_test_objects){host.at, host.handle, 0, like->parent};

    __auto_type params = like->params;
    params.start.size = TEST_BYTES;
    struct gs_target video = gs_swap_device_object(device, gs_swap_devices_new_handle());
    if (gs_driver_alloc(video, like->parent, NV01_MEMORY_LOCAL_USER, &params) != NV_OK)
        return GS_SWAP_DRIVER_FAILED;
    device->test.video_handle = video.object;
    return round_trip(device, video.object, &host);
}

enum gs_swap_problem gs_self_test(const struct gs_swap_memory *like)
{
    struct gs_swap_device *device = like->device;
    if (!gs_copy_channel_create(device))
        return GS_SWAP_NO_COPY_CHANNEL;
    if (device->test_passed)
        return GS_SWAP_NO_PROBLEM;
    if (!gs_self_test_free(device))
        return GS_SWAP_DRIVER_FAILED;

    enum gs_swap_problem problem = allocate_and_copy(like);
    if (!gs_self_test_free(device) && !problem)
        problem = GS_SWAP_DRIVER_FAILED; /* so that there is another attempt */
    device->test_passed = problem == GS_SWAP_NO_PROBLEM;
    if (problem == GS_SWAP_TEST_FAILED) {
        GS_HOLD(gs_process_lock);
        gs_swap_memory_stop_moving();
    }
    return problem;
}
