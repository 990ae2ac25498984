/* A fake library's calls to the driver. Functions return the driver's status. */
#ifndef SIM_SESSION_H
#define SIM_SESSION_H

#include "../abi_mappings.h"

#include <stdbool.h>

struct card {
    struct nv_ioctl_card_info_t info;
    uint32_t device, subdevice; /* 0 until attached */
    /* libcuda makes these with its first compute context on the card. */
    uint32_t va_space, gpudirect;
    uint8_t uuid[16];
};

struct session {
    int fd;
    uint32_t client, last_handle;
    char version[64];
    unsigned card_count;
    struct card cards[MAX_GPUS]; /* those with a device node here, in the driver's order */
};

struct card_memory {
    uint64_t nominal, usable, free;
};

enum transport {
    BY_LIBC,
    BY_XFER,
    BY_SYSCALL,
};

static inline uint64_t address_of(const void *pointer)
{
    return (uintptr_t)pointer;
}

extern struct session session;

/* False if the ioctl itself failed. */
bool escape_by(enum transport transport, uint32_t number, void *arguments, size_t bytes);
#define ESCAPE_BY(transport, number, call)                                                         \
    (escape_by(transport, number, call, sizeof *(call)) ? (call)->status : NV_ERR_GENERIC)
#define ESCAPE(number, call) ESCAPE_BY(BY_LIBC, number, call)

/* A new descriptor of the card's node, registered with the session's; or -1. */
int open_card(const struct card *card);
uint32_t open_session(void);
void close_session(void);
void sort_cards_by_bus(void);
uint32_t attach(struct card *card);
uint32_t new_handle(void);
uint32_t new_object(uint32_t parent, uint32_t class_id, void *params, uint32_t *handle);
uint32_t free_handle(uint32_t parent, uint32_t handle);
uint32_t control(uint32_t handle, uint32_t command, void *params, size_t bytes);
uint32_t read_uuid(struct card *card, char *text, size_t bytes);
uint32_t read_name(struct card *card, char *text, size_t bytes);
uint32_t read_memory(struct card *card, uint32_t command, struct card_memory *memory);

#endif
