/* Passing a descriptor to another process, through a named socket of the network namespace. */
#ifndef SIM_DESCRIPTORS_H
#define SIM_DESCRIPTORS_H

/* Each returns -1 and sets errno on failure. */
int open_mailbox(const char *name);
int send_descriptor(const char *name, int fd);
int receive_descriptor(int mailbox);

#endif
