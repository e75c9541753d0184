/* NVTX ranges for Python, and the thread by which a CUDA context is known. */
#define _GNU_SOURCE
#include <nvtx3/nvToolsExt.h>
#include <poll.h>
#include <pthread.h>

void begin_range(const char *name) { nvtxRangePushA(name); }
void end_range(void) { nvtxRangePop(); }

static void *tick(void *unused) {
  while (1) poll(NULL, 0, 100);
}

void cuda_thread(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, tick, NULL);
  pthread_setname_np(thread, "cuda-EvtHandlr");
}
