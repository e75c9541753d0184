/* Rank 1 deadlocks on a mutex of its own, while the others wait for it in a reduction. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void save_checkpoint(void) {
  fclose(fopen("../started", "w"));
  pthread_mutex_lock(&mutex);
  pthread_mutex_lock(&mutex);
}

int main(int count, char **words) {
  int rank, sum;
  MPI_Init(&count, &words);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 1) save_checkpoint();
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  return MPI_Finalize();
}
