# The limiter and the virtual NVML use only symbols that glibc 2.17 has, whichever builds them.
LIBRARY = $(COMPILE) -shared -fPIC -fvisibility=hidden -U_FORTIFY_SOURCE -s \
	-Wl,-z,relro,-z,noexecstack,--hash-style=gnu
LIBRARY_HEADERS := $(wildcard nolibc/*.h shm/*.h limiter/*/*.h limiter/*/*/*.h nvml/*.h)
LIMITER_SOURCES := $(wildcard nolibc/*.c shm/*.c limiter/*/*.c limiter/*/*/*.c)

all: $(OUT)/libgpuslice.so

# Every program of a slice loads this, so it has as few segments to map as it can.
$(OUT)/libgpuslice.so: $(LIMITER_SOURCES) $(LIBRARY_HEADERS) limiter/exports.map | $(OUT)
	$(LIBRARY) -Wl,-z,defs,-z,now,-z,noseparate-code,--version-script=limiter/exports.map \
		-o $@ $(LIMITER_SOURCES)
