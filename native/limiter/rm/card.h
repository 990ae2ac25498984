/* Our own calls that need a descriptor of one GPU, /dev/nvidiaN. */
#ifndef GPUSLICE_CARD_H
#define GPUSLICE_CARD_H

#include "limiter/rm/driver.h"
#include "limiter/rm/nvidia_swap.h"

/* Opens the GPU's node and registers `control_fd` with it. Returns a descriptor or -errno. */
int gs_card_open(int control_fd, uint32_t client, const uint8_t uuid[GS_UUID_BYTES]);

/* Pins pages of this process, and makes them the memory object `handle` under the device. */
bool gs_card_pin(int card_fd, struct gs_target device, uint32_t handle, void *at, uint64_t bytes);

/*
 * Maps a usermode object, the page with the doorbell, as the program's request `original` did. A
 * descriptor serves one mapping only, so `card_fd` must be a new one. Returns NULL on failure.
 */
void *gs_card_map_doorbell(int card_fd, int control_fd, const NVOS33_PARAMETERS *original);

#endif
