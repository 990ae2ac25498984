WRAPPER_SOURCES := $(wildcard wrapper/*.c)

# Static, so that it starts on any glibc, and without the loader's cost on each call of an engine.
RUNTIME_LINK ?= -static-pie -fPIE -s

all: $(OUT)/gpuslice-runtime
$(OUT)/gpuslice-runtime: $(WRAPPER_SOURCES) $(wildcard wrapper/*.h) | $(OUT)
	$(COMPILE) $(RUNTIME_LINK) $(LDFLAGS) -o $@ $(WRAPPER_SOURCES)
