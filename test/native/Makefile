# `make check` runs the C tests under ASan and UBSan, the region's under TSan too, and the fuzzers.
# For a longer run: GPUSLICE_SEEDS=1000 make check FUZZ_RUNS=10000000
OUT ?= ../../build/native-tests
FUZZ_RUNS ?= 30000
NATIVE := ../../native
CLANG := $(shell command -v clang)
COMPILE = $(or $(CLANG),$(CC)) -std=gnu11 -D_GNU_SOURCE -O1 -g -Wall -Wextra -I$(NATIVE) -pthread \
	-o $@ $(filter %.c,$^)
ASAN := -fsanitize=address,undefined -fno-sanitize-recover=all

HEADERS := $(wildcard *.h $(NATIVE)/*/*.h $(NATIVE)/limiter/*/*.h $(NATIVE)/limiter/*/*/*.h)
REGION := fixture.c $(wildcard $(NATIVE)/shm/*.c)
POLICY := $(wildcard $(NATIVE)/limiter/throttle/policy/*.c)
# The model supplies the thread, the channel groups, the driver and the kernel.
THROTTLE := $(filter-out %/thread.c %/channels.c,$(wildcard $(NATIVE)/limiter/throttle/*.c)) \
	$(POLICY) $(NATIVE)/shm/presence.c $(NATIVE)/shm/wakes.c $(NATIVE)/limiter/rm/process.c
# The fuzzer supplies the driver and the loader.
LIMITER := $(filter-out %/entry.c %/device.c,$(wildcard $(NATIVE)/limiter/*/*.c)) $(POLICY)

.PHONY: check fuzz
check: $(OUT)/asan $(OUT)/throttle $(OUT)/priority $(OUT)/swap $(OUT)/tsan fuzz
	$(OUT)/asan
	$(OUT)/throttle
	$(OUT)/priority
	$(OUT)/swap
	setarch --addr-no-randomize $(OUT)/tsan

ifneq ($(CLANG)$(CI),)
fuzz: $(OUT)/fuzz_ioctl $(OUT)/fuzz_region
	for fuzzer in $^; do \
		$$fuzzer -seed=1 -runs=$(FUZZ_RUNS) -timeout=20 -len_control=0 -max_len=1024 \
			-artifact_prefix=$(OUT)/ 2>$$fuzzer.log \
			|| { tail -n 40 $$fuzzer.log; exit 1; }; \
		echo "$${fuzzer##*/}: $$(tail -n 1 $$fuzzer.log)"; \
	done
else
fuzz:
	echo "The fuzzers need clang, so they did not run."
endif

$(OUT)/asan: check.c $(filter-out throttle_test.c priority_test.c swap_test.c,$(wildcard *_test.c)) $(REGION) \
		$(NATIVE)/limiter/rm/objects.c $(NATIVE)/limiter/memory/ranges.c $(HEADERS) | $(OUT)
	$(COMPILE) $(ASAN)

$(OUT)/throttle $(OUT)/priority: $(OUT)/%: check.c %_test.c $(wildcard model*.c) $(THROTTLE) $(HEADERS) | $(OUT)
	$(COMPILE) $(ASAN) -include model_kernel.h

$(OUT)/swap: check.c swap_test.c $(REGION) $(wildcard $(NATIVE)/limiter/rm/*.c) \
		$(patsubst %,$(NATIVE)/limiter/swap/%.c,choose devices gate host_pages mappings memory) \
		$(HEADERS) | $(OUT)
	$(COMPILE) $(ASAN)

$(OUT)/tsan: check.c region_test.c $(REGION) $(HEADERS) | $(OUT)
	$(COMPILE) -fsanitize=thread

$(OUT)/fuzz_ioctl: fuzz_ioctl.c $(REGION) $(LIMITER) $(HEADERS) | $(OUT)
	$(COMPILE) $(ASAN) -fsanitize=fuzzer

$(OUT)/fuzz_region: fuzz_region.c $(REGION) $(POLICY) $(HEADERS) | $(OUT)
	$(COMPILE) $(ASAN) -fsanitize=fuzzer

$(OUT):
	mkdir -p $@
