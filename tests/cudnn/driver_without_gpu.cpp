// As much of NVIDIA's driver as cuDNN needs to compile a kernel and to think that it has loaded it.

namespace {

int give_handle(void** handle) {
  static char anything = 0;
  *handle = &anything;
  return 0;
}

int give_number(int* place, int number) {
  *place = number;
  return 0;
}

}  // namespace

// Each takes only the first of its arguments.
extern "C" {
int cuCtxGetCurrent(void** context) { return give_handle(context); }
int cuLibraryLoadData(void** library) { return give_handle(library); }
int cuLibraryGetKernel(void** kernel) { return give_handle(kernel); }
int cuKernelGetFunction(void** function) { return give_handle(function); }
int cuModuleLoadData(void** module) { return give_handle(module); }
int cuModuleGetFunction(void** function) { return give_handle(function); }
int cuDeviceGetCount(int* count) { return give_number(count, 1); }
int cuKernelGetAttribute(int* value) { return give_number(value, 0); }
int cuFuncGetAttribute(int* value) { return give_number(value, 0); }
int cuKernelSetAttribute() { return 0; }
int cuFuncSetAttribute() { return 0; }
int cuLibraryUnload() { return 0; }
int cuModuleUnload() { return 0; }
}
