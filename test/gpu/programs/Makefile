# The programs that the GPU tests and the benchmark run in containers.
OUT ?= ../../../build/gpu
NVCC ?= $(or $(shell command -v nvcc),/usr/local/cuda/bin/nvcc)
CUDA := routes managed load calls service pattern
PROGRAMS := $(CUDA) evader direct spawn $(if $(wildcard /usr/include/vulkan/vulkan.h),vulkan)

all: $(PROGRAMS:%=$(OUT)/%)

$(CUDA:%=$(OUT)/%): $(OUT)/%: %.cu common.cuh | $(OUT)
	$(NVCC) -O2 -arch=compute_75 -code=compute_75,sm_80,sm_90 -o $@ $< -ldl

$(OUT)/evader: calls.cu own_ioctl.c common.cuh | $(OUT)
	$(NVCC) -O2 -arch=compute_75 -Xlinker --export-dynamic-symbol=ioctl -o $@ calls.cu own_ioctl.c -ldl

$(OUT)/direct $(OUT)/spawn: $(OUT)/%: %.c ../../../native/limiter/rm/nvidia.h | $(OUT)
	$(CC) -O2 -Wall -D_GNU_SOURCE -I../../../native -o $@ $<

$(OUT)/vulkan: vulkan.c | $(OUT)
	$(CC) -O2 -Wall -o $@ $< -lvulkan

$(OUT):
	mkdir -p $@
