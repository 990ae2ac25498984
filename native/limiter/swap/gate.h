/*
 * A reader-writer lock between the program and the swap thread. The program's threads hold it
 * shared during each driver call that could disturb a move: one that creates a channel, or maps,
 * shares or frees memory. The swap thread holds it alone while it pauses channels or moves memory.
 *
 * Take it before gs_groups_lock and gs_process_lock. Nobody waits for room while holding it.
 */
#ifndef GPUSLICE_GATE_H
#define GPUSLICE_GATE_H

/*
 * A thread may enter again, as it does when another library's hook makes a driver call. If that
 * inner call has to wait for room, the outer one still holds the gate, and nothing can move.
 */
void gs_gate_enter(void);
void gs_gate_leave(void);

/* For the swap thread. Closing keeps new calls out, and waits for those in progress. */
void gs_gate_close(void);
void gs_gate_open(void);

void gs_gate_after_fork(void);

#endif
