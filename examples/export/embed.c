/* Print the embedding of the token numbers on the command line. minilm.py exports the model and builds this. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#include "minilm.h"

enum { TOKENS = 32, WIDTH = 384 };

void GOMP_parallel(void (*task)(void *), void *data, unsigned threads, unsigned flags);

int main(int count, char **words) {
  void *weights = aligned_alloc(64, MINILM_WEIGHT_BYTES);
  FILE *file = fopen("minilm.weights", "rb");
  if (!weights || !file || fread(weights, MINILM_WEIGHT_BYTES, 1, file) != 1 || count > TOKENS + 1) {
    fprintf(stderr, "embed needs minilm.weights in this folder, and at most %d tokens\n", TOKENS);
    return 1;
  }
  int64_t ids[TOKENS] = {0}, mask[TOKENS] = {0};
  for (int at = 1; at < count; at++) {
    ids[at - 1] = atoll(words[at]);
    mask[at - 1] = 1;
  }
  int threads = omp_get_max_threads();
  minilm_context context = {weights, malloc(minilm_workspace_bytes(threads)), GOMP_parallel, threads};
  float embedding[WIDTH];
  int status = context.workspace ? minilm_run(&context, ids, mask, embedding) : -1;
  for (int at = 0; at < WIDTH && status == MINILM_OK; at++) printf("%.9g\n", embedding[at]);
  return status;
}
