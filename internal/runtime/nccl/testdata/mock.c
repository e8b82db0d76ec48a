// A stand-in for NCCL, with the signatures of nccl.h. Its "device" memory is the host's.
#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>

#ifndef VERSION
#define VERSION 22703
#endif

enum { success = 0, internalError = 3, invalidArgument = 4, invalidUsage = 5, float32 = 7, sum = 0, most = 8 };

typedef struct { int rank, ordinal; } comm;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int ranks, live, arrived, rounds, aborted;
static const float *from[most];
static float *to[most];

int mockLive(void) { return live; }

int mockWaiting(void) { return __atomic_load_n(&arrived, __ATOMIC_SEQ_CST); }

int ncclGetVersion(int *version) {
  *version = VERSION;
  return success;
}

const char *ncclGetErrorString(int result) { return result == invalidUsage ? "invalid usage" : "another error"; }

int ncclCommInitAll(comm **comms, int count, const int *ordinals) {
  for (int i = 0; i < count; i++)
    for (int j = 0; j < i; j++)
      if (ordinals[i] == ordinals[j]) return invalidUsage;
  for (int i = 0; i < count; i++) {
    comms[i] = malloc(sizeof(comm));
    comms[i]->rank = i;
    comms[i]->ordinal = ordinals[i];
  }
  ranks = live = count;
  arrived = aborted = 0;
  return success;
}

static int end(comm *c, int aborts) {
  pthread_mutex_lock(&lock);
  free(c);
  live--;
  aborted |= aborts;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
  return success;
}

int ncclCommDestroy(comm *c) { return end(c, 0); }

int ncclCommAbort(comm *c) { return end(c, 1); }

static void reduce(size_t count) {
  for (size_t i = 0; i < count; i++) {
    float total = 0;
    for (int r = 0; r < ranks; r++) total += from[r][i];
    for (int r = 0; r < ranks; r++) to[r][i] = total;
  }
}

static void gather(size_t count) {
  for (size_t i = 0; i < ranks * count; i++)
    for (int r = 0; r < ranks; r++) to[r][i] = from[i / count][i % count];
}

// It waits for all ranks, as a first call does. A device's stream is 100 and its ordinal.
static int meet(void (*combine)(size_t), const void *send, void *receive, size_t count, int type, comm *c, void *stream) {
  if (type != float32 || (size_t)stream != 100 + (size_t)c->ordinal) return invalidArgument;
  pthread_mutex_lock(&lock);
  int round = rounds;
  from[c->rank] = send;
  to[c->rank] = receive;
  if (++arrived == ranks) {
    combine(count);
    arrived = 0;
    rounds++;
    pthread_cond_broadcast(&changed);
  }
  while (rounds == round && !aborted) pthread_cond_wait(&changed, &lock);
  int result = rounds == round ? internalError : success;
  pthread_mutex_unlock(&lock);
  return result;
}

int ncclAllReduce(const void *send, void *receive, size_t count, int type, int op, comm *c, void *stream) {
  return op == sum ? meet(reduce, send, receive, count, type, c, stream) : invalidArgument;
}

int ncclAllGather(const void *send, void *receive, size_t count, int type, comm *c, void *stream) {
  return meet(gather, send, receive, count, type, c, stream);
}
