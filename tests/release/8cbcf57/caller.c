/* Calls the export of store.py's network: reads its arguments from standard input, and writes its results. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

int main(void) {
  static char weights[MODEL_WEIGHT_BYTES];
  float x[4 * 16], sums[8 * 24], sorted[4 * 24];
  int64_t ids[4];
  if (!fread(weights, sizeof weights, 1, fopen("model.weights", "rb"))) return 1;
  if (!fread(x, sizeof x, 1, stdin) || !fread(ids, sizeof ids, 1, stdin)) return 1;
  model_context context = {weights, malloc(model_workspace_bytes(1)), NULL, 1};
  if (MODEL_FORMAT_VERSION != 1 || model_run(&context, x, ids, sums, sorted) != MODEL_OK) return 1;
  fwrite(sums, sizeof sums, 1, stdout);
  fwrite(sorted, sizeof sorted, 1, stdout);
  return 0;
}
