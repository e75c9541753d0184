/* Stands in for libnvidia-ml.so.1, and misbehaves when it is initialised: -DBLOCK, -DSLEEP or -DCRASH. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

int nvmlInit_v2(void) {
#if defined BLOCK
  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  pthread_sigmask(SIG_BLOCK, &child, NULL);
#elif defined SLEEP
  for (;;) sleep(1);
#elif defined CRASH
  raise(SIGSEGV);
#endif
  return 9; /* the driver is not loaded */
}
int nvmlInitWithFlags(unsigned flags) { (void)flags; return nvmlInit_v2(); }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int code) { (void)code; return "no driver"; }
