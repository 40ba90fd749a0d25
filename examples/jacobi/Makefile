# `make` builds jacobi, `make cuda` jacobi-cuda, and `make hip` jacobi-hip, all in OUT.
# Only `make OUT=DIR` changes it, since a variable of so common a name may be set for anything.
OUT = .
MPI ?= 1
MPICC ?= mpicc
MPICXX ?= mpicxx
NVCC ?= nvcc
HIPCC ?= hipcc
# nvcc knows its own folder, also behind a wrapper script.
CUDA_HOME ?= $(shell $(NVCC) --dryrun -c gpu.cu 2>&1 | sed -n 's/^.. TOP=//p')
ROCM_PATH ?= /opt/rocm
CFLAGS ?= -O2 -g -Wall -Wextra
NVCCFLAGS ?= -O2 -arch=native
HIPFLAGS ?= -O2
# Or hipcc hands the work to nvcc, where there is one.
export HIP_PLATFORM := amd

ifneq ($(MPI),0)
override CC := $(MPICC)
override CXX := $(MPICXX)
HOST := -DUSE_MPI=1
endif
# A call at the end of a function must not become a jump, or the function leaves the call stack.
HOST += -fno-optimize-sibling-calls $(CFLAGS)
ROCTX := $(wildcard $(ROCM_PATH)/include/roctracer/roctx.h /usr/include/roctracer/roctx.h)
HIP_LIBRARIES := -lamdhip64 $(if $(ROCTX),-lroctx64)

# The CPU's half of a GPU build, and then the link.
define link
$(CC) $(HOST) -c main.c -o $(OUT)/$@-main.o
$(CC) $(HOST) -c ranks.c -o $(OUT)/$@-ranks.o
$(CXX) $(OUT)/$@-main.o $(OUT)/$@-ranks.o $(OUT)/$@-gpu.o -o $(OUT)/jacobi-$@ $(LDFLAGS) $(1)
rm $(OUT)/$@-main.o $(OUT)/$@-ranks.o $(OUT)/$@-gpu.o
endef

# Each builds every time, so that a change of MPI or of flags always takes effect.
.PHONY: cpu cuda hip clean

cpu: | $(OUT)
	$(CC) $(HOST) main.c ranks.c cpu.c -o $(OUT)/jacobi $(LDFLAGS) -lm

cuda: | $(OUT)
	$(NVCC) $(NVCCFLAGS) -c gpu.cu -o $(OUT)/$@-gpu.o
	$(call link,-L$(CUDA_HOME)/lib64 -L$(CUDA_HOME)/lib -lcudart_static -ldl -lrt -pthread)

hip: | $(OUT)
	$(HIPCC) $(HIPFLAGS) $(if $(ROCTX),-DUSE_ROCTX=1) -fPIC -x hip -c gpu.cu -o $(OUT)/$@-gpu.o
	$(call link,-L$(ROCM_PATH)/lib -Xlinker -rpath=$(ROCM_PATH)/lib $(HIP_LIBRARIES))

$(OUT):
	mkdir -p $@

clean:
	rm -f $(OUT)/jacobi $(OUT)/jacobi-cuda $(OUT)/jacobi-hip
