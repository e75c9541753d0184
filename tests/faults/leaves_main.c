/* A process whose main thread calls pthread_exit lives for as long as any other thread does. */
#include <pthread.h>
#include <stdio.h>

int main(void) {
  puts("APP_RAN");
  fflush(stdout);
  pthread_exit(NULL);
}
