# Builds the simulated driver, and fakes of NVIDIA's libraries and programs, into $(OUT).
OUT ?= ../../build/sim
CFLAGS ?= -O1 -g
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes
COMPILE = $(CC) -std=gnu11 -D_GNU_SOURCE $(WARNINGS) $(CFLAGS)

# The fakes go into images as old as glibc 2.17. Each file appears by rename, so that a rebuild
# disturbs no running test.
PORTABLE = $(COMPILE) -o $@.new $(filter %.c %.so.1,$^)
LIBRARY = $(PORTABLE) -shared -fPIC -fvisibility=hidden -Wl,-soname,$(@F),-Bsymbolic-functions
PROGRAM = $(PORTABLE) -Wl,--wrap=__libc_start_main
COMMON := Makefile $(wildcard *.h) $(wildcard user/*.h)

.PHONY: all
all: $(addprefix $(OUT)/,gpu-sim gpu-client nvidia-smi libcuda.so.1 libnvidia-ml.so.1)

$(OUT):
	mkdir -p $@

$(OUT)/gpu-sim: $(wildcard driver/*.[ch]) user/descriptors.c $(COMMON) | $(OUT)
	$(COMPILE) -o $@.new $(filter %.c,$^) && mv $@.new $@

$(OUT)/libcuda.so.1: $(wildcard user/cuda*.c) user/session.c $(COMMON) | $(OUT)
	$(LIBRARY) && mv $@.new $@

$(OUT)/libnvidia-ml.so.1: $(wildcard user/nvml*.c) user/session.c $(COMMON) | $(OUT)
	$(LIBRARY) && mv $@.new $@

$(OUT)/nvidia-smi: user/nvidia_smi.c user/old_start.c $(OUT)/libnvidia-ml.so.1 $(COMMON)
	$(PROGRAM) && mv $@.new $@

$(OUT)/gpu-client: $(wildcard user/client*.c) user/descriptors.c user/old_start.c $(COMMON) | $(OUT)
	$(PROGRAM) -Wl,--no-as-needed -l:libdl.so.2 -l:libpthread.so.0 && mv $@.new $@
