/* What extension modules do that can hang. */
#include <pthread.h>
#include <unistd.h>

int parallel_sum(void) {
  int sum = 0;
#pragma omp parallel num_threads(3) reduction(+ : sum)
  sum += 1;
  return sum;
}

int default_sum(void) {
  int sum = 0;
#pragma omp parallel reduction(+ : sum)
  sum += 1;
  return sum;
}

int PyGILState_Ensure(void);
static pthread_mutex_t registry = PTHREAD_MUTEX_INITIALIZER;
static volatile int is_held;

static void *call_back(void *wants_gil) {
  pthread_mutex_lock(&registry);
  is_held = 1;
  if (wants_gil) PyGILState_Ensure();
  sleep(600);
  return 0;
}

/* To be called with the GIL held. */
void register_after_a_thread(long wants_gil) {
  pthread_t thread;
  pthread_create(&thread, 0, call_back, (void *)wants_gil);
  while (!is_held) usleep(1000);
  pthread_mutex_lock(&registry);
}
