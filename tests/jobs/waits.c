/* Threads that a stop would harm, or that only native frames explain. Each exits with 3 on EINTR. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>

static pthread_mutex_t state = PTHREAD_MUTEX_INITIALIZER;

void *await_event(void *unused) {
  struct epoll_event event;
  if (epoll_wait(epoll_create1(0), &event, 1, -1) < 0) exit(3);
  return unused;
}

void *spin_between_waits(void *unused) {
  struct epoll_event event;
  for (int events = epoll_create1(0);;) {
    for (volatile int turn = 0; turn < 200000; turn++) {}
    if (epoll_wait(events, &event, 1, 1) < 0) exit(3);
  }
  return unused;
}

void *lock_twice(void *unused) {
  pthread_mutex_lock(&state);
  pthread_mutex_lock(&state);
  return unused;
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, 0, spin_between_waits, 0);
  pthread_create(&thread, 0, lock_twice, 0);
  await_event(0);
}

void await_in_a_thread(void) {
  pthread_t thread;
  pthread_create(&thread, 0, await_event, 0);
  pthread_join(thread, 0);
}
