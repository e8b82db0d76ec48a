// A stand-in for libnvidia-ml, with the signatures and constants of nvml.h. Its GPU warms by 9 degrees at each reading.
#include <string.h>

enum { UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_FOUND = 6, VERSION_MISMATCH = 25 };

#ifndef INIT
#define INIT 0
#endif
#ifndef THRESHOLD
#define THRESHOLD 0
#endif
#ifndef TEMPERATURE
#define TEMPERATURE 0
#endif

static int users, readings, gpu;

int mockUsers(void) { return users; }
int nvmlInit_v2(void) { users += !INIT; return INIT; }
int nvmlShutdown(void) { users--; return 0; }

const char *nvmlErrorString(int code) {
  return code == 3 ? "Not Supported" : code == 6 ? "Not Found" : code == 9 ? "Driver Not Loaded" : code == 15 ? "GPU is lost" : "Misuse";
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **device) {
  if (!users) return UNINITIALIZED;
  if (strcmp(id, "0000:3B:00.0")) return NOT_FOUND;
  *device = &gpu;
  return 0;
}

int nvmlDeviceGetTemperature(void *device, int sensor, unsigned *degrees) {
  if (device != &gpu || sensor != 0) return INVALID_ARGUMENT;
  *degrees = 85 + 9 * readings++;
  return TEMPERATURE;
}

int nvmlDeviceGetTemperatureThreshold(void *device, int kind, unsigned *degrees) {
  static const unsigned shutdown_slowdown_memory_clock[] = {95, 92, 96, 87};
  if (device != &gpu || kind < 0 || kind > 3) return INVALID_ARGUMENT;
  *degrees = shutdown_slowdown_memory_clock[kind];
  return THRESHOLD;
}

#ifndef OLD
typedef struct { unsigned version; int degrees; } margin;

int nvmlDeviceGetMarginTemperature(void *device, margin *m) {
  if (device != &gpu) return INVALID_ARGUMENT;
  if (m->version != 0x1000008) return VERSION_MISMATCH;
  m->degrees = 4 - 9 * readings++;
  return 0;
}
#endif
