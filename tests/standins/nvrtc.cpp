// The stand-in for NVRTC. The one for cuDNN only asks whether it has been loaded.

extern "C" int nvrtcVersion(int* major, int* minor) {
  *major = *minor = 0;
  return 0;
}
