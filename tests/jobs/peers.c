/* What a GPU library looks like from outside: a thread with a timer, and a wait for the other ranks that spins. */
#include <poll.h>
#include <pthread.h>

static void *tick(void *unused) { for (;;) poll(0, 0, 50); return unused; }
__attribute__((constructor)) static void begin(void) { pthread_t thread; pthread_create(&thread, 0, tick, 0); }

void meet(volatile char *arrived, int count) {
  for (int other = 0; other < count; other++) while (!arrived[other]) {}
}

void spin_until_set(volatile char *flag) { while (!*flag) {} }
