// What rank.js does, in MPI. Rank 0 prints the seconds for one call of each kind.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static float* data;
static int bytes;

static void barrier(void) {
  MPI_Barrier(MPI_COMM_WORLD);
}

static void broadcast(void) {
  MPI_Bcast(data, bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
}

static void all_reduce(void) {
  MPI_Allreduce(MPI_IN_PLACE, data, bytes / sizeof(float), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static double time_calls(void (*call)(void), int count) {
  double began = 0;
  for (int timed = 0; timed < 2; timed++) {
    barrier();
    began = MPI_Wtime();
    for (int done = 0; done < count; done++) call();
    barrier();
  }
  return (MPI_Wtime() - began) / count;
}

int main(int count, char** words) {
  MPI_Init(&count, &words);
  bytes = atoi(words[1]);
  data = malloc(bytes);
  // Written, so that its pages are real. A compiler would turn malloc and memset into calloc.
  explicit_bzero(data, bytes);
  const double barriers = time_calls(barrier, atoi(words[2]));
  const double broadcasts = time_calls(broadcast, atoi(words[3]));
  const double reductions = time_calls(all_reduce, atoi(words[3]));
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) printf("{\"barrier\":%g,\"broadcast\":%g,\"allReduce\":%g}\n", barriers, broadcasts, reductions);
  return MPI_Finalize();
}
