QUERY_SOURCES := $(wildcard query/*.c)

all: $(OUT)/gpuslice-query
$(OUT)/gpuslice-query: $(QUERY_SOURCES) $(wildcard query/*.h) | $(OUT)
	$(COMPILE) -s $(LDFLAGS) -o $@ $(QUERY_SOURCES) -ldl
