/* The driver's device files. All our own calls to it pass here, so tests can replace it. */
#ifndef GPUSLICE_DEVICE_H
#define GPUSLICE_DEVICE_H

#include <stdbool.h>

enum gs_device {
    GS_DEVICE_CONTROL,
    GS_DEVICE_UVM,
};

/* Whether the descriptor is open on that device. Costs an fstat. */
bool gs_device_is(int fd, enum gs_device device);

/* Returns a new descriptor or a negative errno. */
int gs_device_open(enum gs_device device);

/* The same for /dev/nvidiaN. */
int gs_device_open_card(unsigned minor);

/* A raw ioctl, which no other library sees. Returns a negative errno on failure. */
long gs_device_ioctl(int fd, unsigned long request, void *argument);

#endif
