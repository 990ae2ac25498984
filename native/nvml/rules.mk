REAL_NVML := /etc/.gpuslice/lib/libnvidia-ml-real.so

all: $(OUT)/libnvidia-ml.so.1

# Linking against a dummy library with the real one's path as its name records that path.
# It defines dlsym, which leaves our reference with no version: glibc has moved dlsym from libdl
# to libc, and an old loader stops at a version that names the wrong file.
# Our own name must be the real library's, or ldconfig makes no link to the file we cover.
$(OUT)/libnvidia-ml.so.1: nvml/virtual.c $(LIBRARY_HEADERS) | $(OUT)
	echo 'void dlsym(void) {}' | \
		$(CC) -shared -nostdlib -Wl,-soname,$(REAL_NVML) -o $@.real -x c -
	$(LIBRARY) -Wl,-soname,libnvidia-ml.so.1 -o $@ nvml/virtual.c \
		-Wl,--no-as-needed $@.real -l:libdl.so.2
	rm $@.real
