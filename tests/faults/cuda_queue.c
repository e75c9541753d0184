/* Stands in for libcuda.so.1 where there is no GPU: one stream whose queue holds CAPACITY launches. */
#include <stdint.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static double busy_until;
static int queued;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}
static int drain(void) { while (now() < busy_until) usleep(100); return queued = 0; }
static int succeed(void) { return 0; }
static int name(char *text, int size) { strncpy(text, "Pretend GPU", size); return 0; }

static int launch(void *kernel, int gx, int gy, int gz, int bx, int by, int bz, int shared, void *stream, void **arguments) {
  if (now() >= busy_until) busy_until = now() + *(uint64_t *)arguments[0] / 1e9;
  else if (queued++ == CAPACITY) drain();
  return 0;
}

int cuGetProcAddress_v2(const char *symbol, void **function, int version, uint64_t flags, int *status) {
  *function = succeed;
  if (!strcmp(symbol, "cuLaunchKernel")) *function = launch;
  if (!strcmp(symbol, "cuCtxSynchronize")) *function = drain;
  if (!strcmp(symbol, "cuDeviceGetName")) *function = name;
  return 0;
}
