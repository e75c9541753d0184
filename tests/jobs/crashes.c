/* Ways to crash, and ways to look like it, as a library and as a program: crashes NAME. */
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

int *volatile nowhere;
__attribute__((noinline)) void write_nowhere(void) { *nowhere = 1; }
__attribute__((noinline)) int descend(int depth) {
  volatile char room[512];
  room[0] = depth;
  return descend(depth + 1) + room[0];
}
void *worker(void *unused) { return (void *)(long)descend(0); }
void overflow_in_a_thread(void) {
  pthread_t thread;
  pthread_create(&thread, 0, worker, 0);
  pthread_join(thread, 0);
}

/* As a JVM does. */
static sigjmp_buf safe;
static void recover(int number) { siglongjmp(safe, 1); }
static int handles_its_faults(void) {
  signal(SIGSEGV, recover);
  for (volatile int count = 0; count < 1000; count++)
    if (!sigsetjmp(safe, 1)) write_nowhere();
  return 0;
}

/* It does not expect EINTR, and a traced process gets even the signals that it ignores. */
static int waits_while_a_child_ends(void) {
  struct epoll_event event;
  if (!fork()) usleep(300000), _exit(0);
  return epoll_wait(epoll_create1(0), &event, 1, 1000) != 0;
}

int main(int count, char **words) {
  if (!strcmp(words[1], "handles")) return handles_its_faults();
  if (!strcmp(words[1], "waits")) return waits_while_a_child_ends();
  if (!strcmp(words[1], "overflows")) return descend(0);
  write_nowhere();
}
