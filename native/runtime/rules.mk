RUNTIME_SOURCES := $(wildcard runtime/*.c)

# Static, so that it starts on any glibc, and without the loader's cost on each call of an engine.
RUNTIME_LINK ?= -static-pie -fPIE -s

all: $(OUT)/gpuslice-runtime
$(OUT)/gpuslice-runtime: $(RUNTIME_SOURCES) $(wildcard runtime/*.h) | $(OUT)
	$(COMPILE) $(RUNTIME_LINK) $(LDFLAGS) -o $@ $(RUNTIME_SOURCES)
