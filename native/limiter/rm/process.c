#include "limiter/rm/process.h"

struct gs_mutex gs_process_lock;
struct gs_region gs_slice;
