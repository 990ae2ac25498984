# 32-bit programs read the same preload file, and print an error if they find nothing to load.
ifneq ($(filter x86_64%,$(shell $(CC) -dumpmachine)),)
all: $(OUT)/libgpuslice-32.so

$(OUT)/libgpuslice-32.so: stub32/stub.c | $(OUT)
	$(CC) -m32 -O2 -shared -fPIC -nostdlib -s -Wl,-z,noexecstack -o $@ $<
endif
