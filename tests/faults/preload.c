/* A preloaded library. Harmless, unless built with -DSWALLOW, -DTHREAD, -DREFUSE or -DWHEN_SET='"VARIABLE"'. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int in_nsys(void) { return strcmp(program_invocation_short_name, "nsys") == 0; }

#if defined SWALLOW /* nsys never gets its handler for SIGCHLD */
int sigaction(int number, const struct sigaction *wanted, struct sigaction *old) {
  int (*next)(int, const struct sigaction *, struct sigaction *) = dlsym(RTLD_NEXT, "sigaction");
  return next(number, number == SIGCHLD && in_nsys() ? NULL : wanted, old);
}
#elif defined THREAD
static void *rest(void *unused) { for (;;) pause(); return unused; }
__attribute__((constructor)) static void begin(void) { pthread_t thread; pthread_create(&thread, NULL, rest, NULL); }
#elif defined REFUSE
int connect(int socket, const void *address, unsigned length) { return errno = ECONNREFUSED, -1; }
#elif defined WHEN_SET
__attribute__((constructor)) static void begin(void) { if (in_nsys() && getenv(WHEN_SET)) _exit(7); }
#endif
