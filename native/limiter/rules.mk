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

# 32-bit programs read the same preload file, and print an error if they find nothing to load.
ifneq ($(filter x86_64%,$(shell $(CC) -dumpmachine)),)
all: $(OUT)/libgpuslice-32.so

$(OUT)/libgpuslice-32.so: limiter/stub32.c | $(OUT)
	$(CC) -m32 -O2 -shared -fPIC -nostdlib -s -Wl,-z,noexecstack -o $@ $<
endif
